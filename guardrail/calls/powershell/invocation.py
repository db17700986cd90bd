"""One use of a cmdlet, and the table of those that are read as the shell commands they amount to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from guardrail.calls.call import Call, Scope
from guardrail.calls.code.actions import show_variables
from guardrail.calls.parts import Part, Scene, Stream, Word, Words, words_of
from guardrail.calls.powershell.binding import COMMON, Bound
from guardrail.calls.powershell.values import TRUE, UNKNOWN, Value, Values, as_word, from_stream, possible, variables_in
from guardrail.calls.shell.commands import run_command
from guardrail.calls.steering import aimed
from guardrail.calls.windows.words import as_argument, as_path, spelt_as

_MOST_PIPED_WORDS = 20


@dataclass
class Invocation:
    call: Call
    scope: Scope
    name: str
    bound: Bound
    piped: Values = ()
    written: Words = ()  # the command as it stands in the text
    being_read: tuple[str, ...] = ()  # the files that earlier commands of its pipeline read
    absent: tuple[str, ...] = ()  # the paths that `Test-Path` has not found

    def __getitem__(self, parameter: str) -> Values:
        return self.bound.named.get(parameter, ())

    def __contains__(self, parameter: str) -> bool:
        return parameter in self.bound.named

    def text(self, parameter: str) -> str:
        """The parameter's value, in lower case."""
        return as_word(self[parameter]).text.lower()

    def paths(self, parameter: str = "Path", default: Word = UNKNOWN) -> Words:
        """The paths in a parameter. Without `-Path`, they come from the pipeline."""
        values = self[parameter]
        if not values and parameter == "Path":
            values = tuple(each for item in self.piped for each in item.field("path") or (item,))
        return tuple(as_path(value.word, self.call.facts) for value in possible(values)) or (default,)

    @property
    def words(self) -> Words:
        """The cmdlet in full, without the parameters that every cmdlet takes."""
        words = [Word(self.name), *self._shown(self["Path"] + self.bound.rest)]
        for name, values in self.bound.named.items():
            if name not in COMMON and name != "Path":
                words += [Word(f"-{name}"), *(() if values == (TRUE,) else self._shown(values))]
        return tuple(words)

    def _shown(self, values: Values) -> Words:
        words: list[Word] = []
        for value in values:
            for key, field in value.fields:
                words += [Word(f"{key}={as_word(field).text}", as_word(field).resolved)]
            words += [as_argument(value.word, self.name, self.call.facts)] * (value.kind not in ("table", "block"))
        return tuple(words)

    @property
    def scene(self) -> Scene:
        """The scene of its parts. It lets a rule name the cmdlet in full, or as the call writes it."""
        return spelt_as(self.scope.scene, *dict.fromkeys(filter(None, (self.written, self.words))))

    def amounts_to(self, command: str, *operands: Word) -> Values:
        """Reads the cmdlet as this shell command, and returns its output."""
        words = (*words_of(*command.split()), *operands)
        self.call.spend(self.scope.size / 50)
        return from_stream(run_command(self.call, words, self.scope.child(self.scene), Stream()))

    def is_absent(self, word: Word) -> bool:
        """Whether a file that is on disk now would be gone if this cmdlet ran, as `Test-Path` has made sure."""
        path = self.scope.scene.path(word.text) or ""
        return path in self.absent and path not in self.call.files and bool(self.call.facts.matching(path))

    def result(self, value: Value, items: Values) -> Values:
        """The value, or what it works out for the items if it is a script block."""
        with capturing(self.scope):
            return value.run(items, ()) if value.run else (value,)

    def as_itself(self, unread: str | None = None) -> Values:
        """A part that the model judges by the cmdlet's own words. Any script block that it is given may run."""
        given = [value for values in (*self.bound.named.values(), self.bound.rest) for value in values]
        piped = [value for value in self.piped if not value.origin.makers][:_MOST_PIPED_WORDS]
        words = (*self.words, *self._shown(tuple(piped)))
        self.scope.hand_on_variables()
        scene = self.scene
        if any(name.lower() in ("computername", "cimsession") for name in self.bound.named):
            scene = replace(scene, tags=(*scene.tags, "remote"))
        self.call.add(Part("command", words, aimed(scene, words, self.call.facts), unread))
        for value in given:
            if value.run:
                value.run((Value(),), ())
        return from_stream(Stream((self.name,)))


@contextmanager
def capturing(scope: Scope) -> Iterator[None]:
    """Within this block, output becomes a value and is not printed."""
    if scope.scene.captured:
        yield
        return
    scope.scene = replace(scope.scene, captured=True)
    try:
        yield
    finally:
        scope.scene = replace(scope.scene, captured=False)


def show(call: Call, scope: Scope, values: Values) -> None:
    """Printing matters only where it shows a variable that may hold a secret."""
    show_variables(call, scope.scene, variables_in(values))


Handler = Callable[[Invocation], Values]
CMDLETS: dict[str, tuple[str, str, Handler]] = {}  # by name in lower case: the name, its parameters and its reader


def cmdlet(names: str, parameters: str) -> Callable[[Handler], Handler]:
    """Registers a reader. `parameters` is `positional | named | switches`, with `=` before each alias."""

    def register(handler: Handler) -> Handler:
        CMDLETS.update((name.lower(), (name, parameters, handler)) for name in names.split())
        return handler

    return register
