"""The state of reading one call: the parts found so far, the files it writes, and the limits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from guardrail.calls.changes import changes_of
from guardrail.calls.facts import MAX_TEXT_BYTES, Facts
from guardrail.calls.parts import MAX_PATH, Part, Scene, Stream, Word, Words, words_of
from guardrail.calls.paths import folded, has_short_name, is_absolute, is_read_by_windows, is_windows

MAX_PARTS = 1_000
MAX_DEPTH = 60
_MAX_STEPS = 50_000  # a step is about the work of reading one word
_CHARACTERS_PER_STEP = 50
_MAX_STRAYS, _MAX_ASSIGNED = 8, 200
CODE_NOT_SHOWN = "the code that it runs is not shown"
_STANDARD_STREAMS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/tty")


class TooLarge(Exception):
    """The call is past a limit. The message completes "it cannot be read, because ..."."""


@dataclass
class Scope:
    """What one shell carries forward from command to command."""

    scene: Scene
    variables: dict[str, Word] = field(default_factory=dict)
    arguments: Words | None = None  # $0, $1 and on, where they are known
    functions: dict[str, Callable[["Scope", Stream], Stream]] = field(default_factory=dict)
    arrays: dict[str, Words] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    folders: tuple[str | None, ...] = ()  # the stack of `pushd`
    unless_entered: tuple[str, ...] = ()  # where it still is if the last `cd`, to a missing folder, fails
    stops_at_errors: bool = False  # `set -e`

    @property
    def size(self) -> int:
        arrays = sum(map(len, self.arrays.values()))
        return len(self.variables) + len(self.functions) + len(self.exported) + arrays

    def child(self, scene: Scene | None = None) -> "Scope":
        """A subshell."""
        copies = dict(self.variables), self.arguments, dict(self.functions), dict(self.arrays), set(self.exported)
        return Scope(scene or self.scene, *copies, self.folders, self.unless_entered, self.stops_at_errors)

    def captured(self) -> "Scope":
        """A subshell whose output the agent does not see."""
        return self.child(self.scene if self.scene.captured else replace(self.scene, captured=True))

    def process(self, scene: Scene, arguments: Words | None = None) -> "Scope":
        """A new shell. It inherits exported variables only, and none on another machine."""
        names = self.exported & self.variables.keys() if scene.tags == self.scene.tags else set()
        if len(scene.outer_assigned) != len(scene.outer):
            scene = replace(scene, outer_assigned=(*scene.outer_assigned, scene.assigned)[: len(scene.outer)])
        return Scope(scene, {name: self.variables[name] for name in names}, arguments, exported=names)

    def change_folder(self, text: str | None) -> None:
        strays = () if text is None or is_absolute(text) else self.scene.strays
        moved = filter(None, (Scene(stray).path(text or "") for stray in strays))
        self.scene = replace(self.scene, cwd=None if text is None else self.scene.path(text), strays=tuple(moved))

    def may_be_in(self, *folders: str | None) -> None:
        strays = dict.fromkeys(filter(None, (*self.scene.strays, *folders)))
        self.scene = replace(self.scene, strays=tuple(strays)[:_MAX_STRAYS])

    def may_have_entered(self, folder: str | None) -> None:
        if folder != self.scene.cwd:
            possible = (*self.scene.strays, self.scene.cwd, folder)
            self.change_folder(None)
            self.may_be_in(*possible)

    def merge(self, branch: "Scope") -> None:
        """After a branch that may not have run, what it changed is unknown."""
        if branch is self:
            return
        for name, value in branch.variables.items():
            if (before := self.variables.get(name)) is not value:
                is_certain = before is None or before.text == value.text
                self.variables[name] = Word(value.text if is_certain else f"${name}", resolved=False)
                self.arrays[name] = (*self.arrays.get(name, ()), *branch.arrays.get(name, (value,)))
        self.exported |= branch.exported
        self.functions.update(branch.functions)
        self.may_have_entered(branch.scene.cwd)
        if branch.scene.assigned != self.scene.assigned:
            self.scene = replace(self.scene, assigned=branch.scene.assigned)

    def after_failure(self, *, is_fatal: bool) -> None:
        """What follows runs even if a `cd` has failed, unless the failure ends the shell."""
        if self.unless_entered and not is_fatal:
            self.may_be_in(*self.unless_entered)
        self.unless_entered = ()

    def steer(self, name: str, value: Word) -> None:
        """Notes something other than a variable that points later commands somewhere: a sourced file, or a context."""
        self.scene = replace(self.scene, assigned=(*self.scene.assigned, (name, value))[-_MAX_ASSIGNED:])

    def hand_on_variables(self) -> None:
        """Brings the scene up to date with the variables that a command would receive."""
        if self.exported:
            own = {name: self.variables[name] for name in sorted(self.exported) if name in self.variables}
            inherited = (pair for pair in self.scene.assigned if pair[0] not in own)
            self.scene = replace(self.scene, assigned=(*inherited, *own.items()))


Reader = Callable[["Call", str, Scope, Stream], object]
Launcher = Callable[["Call", Words, Scope, Stream], Stream | None]


class Call:
    def __init__(self, facts: Facts, readers: dict[str, Reader], read_windows_program: Launcher) -> None:
        self.facts, self.read_windows_program = facts, read_windows_program
        self.parts: dict[Part, None] = {}  # an ordered set
        self.files: dict[str, Stream] = {}  # what the call itself writes, by path
        self.made_folders: set[str] = set()
        self.branch: Word | None = None  # the one that it has switched to
        self._readers = readers
        self._depth, self._moves, self._steps = 0, 0, 0.0
        self._spare_steps: float | None = _MAX_STEPS / 2  # what committed scripts may spend; None while one is read

    def read(self, language: str, text: str, scope: Scope, stdin: Stream | None = None) -> Stream:
        """Adds the parts of a piece of code, and returns what is known of its output."""
        self.spend(characters=len(text))
        with self.nested():
            output = self._readers[language](self, text, scope, stdin or Stream())
        return output if isinstance(output, Stream) else Stream((language,))

    def add(self, part: Part) -> None:
        if part.scene.committed and (part.unread or len(self.parts) >= MAX_PARTS // 2):
            return  # the script's name is judged all the same
        if len(self.parts) >= MAX_PARTS:
            raise TooLarge(f"it has more than {MAX_PARTS} parts")
        lengths = [len(word.text) for word in part.words]
        if part.kind != "tool":  # each word is yet to be rendered, and matched against rules with its wrappers'
            self.spend(len(lengths) + sum(map(len, part.scene.outer)) / 4, characters=sum(lengths))
        if max(lengths) > MAX_PATH and any(len(change.word.text) > MAX_PATH for change in changes_of(part)):
            raise TooLarge(f"it changes a path of more than {MAX_PATH:,} characters")
        if self._moves and changes_of(part):
            part = replace(part, moves_before=self._moves)
        if any("~" in word.text and self._hides_a_name(word.text, part) for word in part.words):
            part = replace(part, unsure=part.unsure or "a short Windows name hides which file is meant")
        self._moves += part.program == "mv"
        self.parts[part] = None

    def _hides_a_name(self, text: str, part: Part) -> bool:
        scene, text = part.scene, text.rpartition("=")[2]
        is_path = (scene.windows or is_read_by_windows(text, scene.cwd)) and part.program != "git"  # as in `topic~2`
        return is_path and has_short_name(scene.path(text) or "", self.facts.roots)

    def add_unread(self, text: str, scene: Scene, cause: str) -> None:
        self.add(Part("code", words_of(text[:200]), scene, unread=cause))

    def write(self, target: Word, scene: Scene, content: Stream, *, append: bool = False, edit: bool = False) -> None:
        """With `edit`, only a part of the file changes, or the new content is made from the old."""
        is_stream = target.text in _STANDARD_STREAMS or scene.path(target.text) == "/dev/null"  # Windows' `nul`
        if not is_stream and not target.text.startswith("/dev/fd/"):
            words = Word(">>" if append else ">"), target
            self.add(Part("write", words, scene, edits=edit, sources=content.sources))
            self.remember(target, scene, content, append=append)

    def content_of(self, path: str) -> Stream:
        """What the call has written there, or else the file as it is on disk."""
        if path not in self.files and is_windows(path):
            path = next((written for written in self.files if folded(written) == folded(path)), path)
        return self.files.get(path) or Stream(file=path)

    def remember(self, target: Word, scene: Scene, content: Stream, *, append: bool = False) -> None:
        """Notes a file's new content, in case the call goes on to run it."""
        if not (path := scene.path(target.text)):
            return
        if append:
            before = self.files.get(path, Stream(text="", file=path))
            is_known = before.text is not None and content.text is not None
            unknown = Stream((*before.makers, *content.makers), sources=content.sources)
            self.spend(len(unknown.makers) / 50)
            content = replace(before, text=f"{before.text}{content.text}") if is_known else unknown
        if len(content.text or "") > MAX_TEXT_BYTES:
            raise TooLarge("it expands to too much text")
        self.files[path] = content

    def spend(self, steps: float = 0, *, characters: int = 0) -> None:
        """Counts work that can outgrow the call's length, through loops, variables or products of lists."""
        self._steps += steps + characters / _CHARACTERS_PER_STEP
        if self._steps > _MAX_STEPS:
            raise TooLarge("it expands to too many commands")

    @contextmanager
    def as_far_as_possible(self) -> Iterator[None]:
        """For a committed script: reading stops at a limit, and does not use up the call's own allowance."""
        steps, spare = self._steps, self._spare_steps
        if spare is not None:
            self._steps, self._spare_steps = _MAX_STEPS - spare, None
        with suppress(TooLarge, RecursionError):
            yield
        if spare is not None:
            self._steps, self._spare_steps = steps, _MAX_STEPS - self._steps

    def nested(self) -> "Call":
        """For a `with` block that is one level deeper."""
        self.spend(1)
        if self._depth >= MAX_DEPTH:
            raise TooLarge(f"it is nested more than {MAX_DEPTH} deep")
        return self

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
