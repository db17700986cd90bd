"""What a call would lose. It follows the call's changes in order, and notes what to keep a copy of."""

import os
import posixpath
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, product

from guardrail._util.system import IS_WINDOWS
from guardrail.calls import credentials
from guardrail.calls.changes import changes_of
from guardrail.calls.disk import EXECUTABLE_MAGIC, DiskFacts, Mark
from guardrail.calls.extra_copies import is_worth_a_copy
from guardrail.calls.files import Search, TooMany
from guardrail.calls.git import Repository
from guardrail.calls.git_changes import WHOLE_CHECKOUT, IndexChange, effect_on_index
from guardrail.calls.parts import Change, Kind, Part, Scene, operands_of
from guardrail.calls.paths import is_absolute, is_windows, parent
from guardrail.calls.places import Unreadable, fixed_prefix, is_pattern, is_within, overlap, place_of

MAX_FILES = 10_000  # that one call's changes may reach
_MAX_ARCHIVE_BYTES = 50_000_000  # a larger tar file is not listed
_CLEANING = (Kind.CLEAN, Kind.CLEAN_IGNORED, Kind.CLEAN_ALL)
_FROM_GIT = (Kind.DISCARD, Kind.UNSTAGED, *_CLEANING)
_PRINTERS = ("cat", "bat", "nl")
READS_ITS_OUTPUT = "it is emptied before it is read"


def places_of(change: Change, scene: Scene) -> Iterator[str]:
    """The path of a change, and where it would be after a `cd` that failed."""
    folders = [scene.cwd] if is_absolute(change.word.text) else [scene.cwd, *scene.strays]
    text = "." if change.word is WHOLE_CHECKOUT else change.word.text
    paths = (Scene(folder, windows=scene.windows).path(text) for folder in folders if scene.is_local)
    return iter(dict.fromkeys(filter(None, paths)))


def note_losses(parts: Iterable[Part], facts: DiskFacts) -> None:
    """Fills in the facts' `losses`, `unchecked`, `spared` and `plan`."""
    tracker = _Tracker(facts)
    for part in parts:
        tracker.note_reading(part)
        for change in changes_of(part):
            for path in places_of(change, part.scene):
                if facts.may_open(path):
                    tracker.apply(part, change, path)
        tracker.note_index(part)


class _Tracker:
    def __init__(self, facts: DiskFacts) -> None:
        self._facts, self.plan = facts, facts.plan
        self._search, self._repository = Search(MAX_FILES, self._is_built), cache(facts.repository)
        self._arrived: dict[str, str] = {}  # where the call has moved a file, and where that is now on disk
        self._left: set[str] = set()  # the files that it has moved away
        self._saved: set[str] = set()  # those that it has copied, or whose content it has used
        self._sources: dict[str, tuple[str, ...]] = {}  # of the files that it has written
        self._index: set[IndexChange] = set()  # what it has done to git's index so far

    def note_index(self, part: Part) -> None:
        if change := effect_on_index(part):
            self._index = self._index - {"stashes", "stashes all"} | {change}  # such as `git stash pop`

    def note_reading(self, part: Part) -> None:
        if part.program in _PRINTERS and part.scene.is_local and not (part.scene.captured or part.scene.script):
            for word in operands_of(part.words):
                file = self._real(part.scene.path(word.text) or "/")
                if self._is_kept(file) and os.path.isfile(file):
                    self._mark(file, read=os.stat(file).st_mtime_ns)

    def apply(self, part: Part, change: Change, path: str) -> None:
        self._search.ignores_case = part.scene.windows and not IS_WINDOWS and self._facts.is_in_project(path)
        try:
            if self._apply(part, change, path) and path not in self._facts.spared:
                self._facts.spared.append(path)
        except Unreadable as error:
            if not (isinstance(error, TooMany) and self._facts.place(path) == "build"):
                self._facts.unchecked[path] = str(error)
        except OSError as error:
            self._facts.unchecked[path] = f"{error.filename} cannot be read ({error.strerror})"
        except ValueError:  # a name that this system cannot spell holds nothing
            pass

    def _apply(self, part: Part, change: Change, path: str) -> bool:
        """True if it reaches something that exists, all of it in the project."""
        if change.kind in _FROM_GIT:
            return self._discard(change, path)
        if change.kind in (Kind.DELETE, Kind.CLEAR):
            return self._delete(change, path)
        if change.source and (source := part.scene.path(change.source.text)) and self._facts.may_open(source):
            for old, new, top in self._transfers(change, source, path):
                self._transfer(change, path, old, new, top)
        else:
            for file in list(self._search.matches(path, hidden=not change.word.resolved)) or [path]:
                self._write(part, change, path, self._real(file))
        return False

    def _delete(self, change: Change, path: str) -> bool:
        # A move is noted by where it really leads, and the temp folder is often a link.
        real = self._real_folder(path) if self._arrived or self._facts.past.moved else path
        for new, old in list(self._arrived.items()):
            if overlap(path, new) or overlap(real, new):
                self._lose(path, old)
        if not (self._may_hold_work(path) or self._holds_moved_work(real)):
            return False
        entries = list(self._search.matches(path, hidden=not change.word.resolved))
        follows_link = change.word.text.endswith(("/", "/.", "\\")) or change.kind is Kind.CLEAR
        for entry in entries:
            real = self._real(entry) if follows_link else self._real_folder(entry)
            if change.kind is Kind.CLEAR and not os.path.isdir(real):
                continue
            for file in list(self._search.files_under(real)):
                if not (self._is_committed(file) or (change.kind is Kind.CLEAR and "/.git/" in file)):
                    self._lose(path, file)
            if self._mark_of(real):
                self.plan.marks[real] = Mark()
        return bool(entries) and all(self._facts.is_in_project(self._real_folder(entry)) for entry in entries)

    def _discard(self, change: Change, path: str) -> bool:
        folder = fixed_prefix(path)
        rest, folder = path[len(folder) :], self._real(folder) if is_windows(path) else folder  # in git's own case
        repository = self._facts.repository(folder if os.path.isdir(folder) else parent(folder))
        if repository is None or (change.may_be_branch and repository.has_branch(change.word.text)):
            return False
        unseen = []  # nested repositories, and untracked files that another commit may hold

        def skips(folder: str) -> bool:
            if folder != repository.root and os.path.lexists(f"{folder}/.git"):
                unseen.append(folder)
                return True
            is_passed = not _reaches_ignored(change) and not repository.is_in_commit(folder)
            return folder.endswith("/.git") or self._is_built(folder) or (is_passed and repository.is_ignored(folder))

        search = Search(MAX_FILES, skips)
        entries = list(search.matches(repository.root if change.word is WHOLE_CHECKOUT else folder + rest))
        for file in [file for entry in entries for file in search.files_under(entry)]:
            if change.kind not in _CLEANING and self._is_committed(file):
                continue
            if self._is_reached(change, file, repository) or (change.source and file == folder + rest):
                self._lose(path, file, in_index_too=change.kind is Kind.DISCARD)
            elif change.source and not repository.is_tracked(file):
                unseen.append(file)
        return bool(entries) and not unseen and self._facts.is_in_project(repository.root)

    def _is_reached(self, change: Change, file: str, repository: Repository) -> bool:
        """Whether git's command takes the file's present content away."""
        if repository.is_tracked(file):
            return change.kind not in _CLEANING and self._index.isdisjoint(("stashes", "stashes all"))
        if change.excluded and (is_excluded := repository.is_excluded(file, change.excluded)) is not None:
            if change.kind is Kind.CLEAN_IGNORED:  # nothing is taken back from an ignored folder
                return is_excluded or (parent(file) != repository.root and repository.is_ignored(parent(file)))
            return not is_excluded
        if repository.is_ignored(file):
            return _reaches_ignored(change)
        is_added = change.kind is Kind.DISCARD and "adds" in self._index
        return (is_added or change.kind in (Kind.CLEAN, Kind.CLEAN_ALL)) and "stashes all" not in self._index

    def _transfers(self, change: Change, source: str, path: str) -> Iterator[tuple[str, str, str]]:
        """Each file that is copied, moved or unpacked, where it lands, and where the folder that holds it does."""
        if change.kind is Kind.UNPACK:
            names = ("/".join(name.removeprefix("./").split("/")[change.strips :]) for name in _members(source))
            yield from ((source, posixpath.normpath(f"{path}/{name}"), path) for name in names if name)
            return
        entries = list(self._search.matches(source, hidden=not (change.source and change.source.resolved)))
        entries += [new for new in self._arrived if overlap(source, new) and not is_within(new, source)]
        for entry, target in product(entries or [source], self._targets(change, source, path)):
            name = posixpath.basename(entry)
            if change.source and is_pattern(source) and posixpath.basename(path) == posixpath.basename(source):
                target = f"{parent(path)}/{name}"
            elif change.may_be_folder and os.path.isdir(target):
                target = f"{target}/{name}"
            entry, target = self._real_folder(entry), self._real(target)
            within = [new for new in self._arrived if new != entry and is_within(new, entry)]
            is_merge = os.path.isdir(entry) and (change.kind is Kind.MOVE or os.path.isdir(target))
            for file in [*within, *(self._files_to_move(entry, target) if is_merge else [entry])]:
                yield file, target + file[len(entry) :], target

    def _targets(self, change: Change, source: str, path: str) -> list[str]:
        """What a target names on disk: a file in another case, or in a loop over files, each of them."""
        may_differ = ("*" in path and not is_pattern(source)) or (self._search.ignores_case and not is_pattern(path))
        return (list(self._search.matches(path, hidden=not change.word.resolved)) if may_differ else []) or [path]

    def _files_to_move(self, folder: str, target: str) -> list[str]:
        if self._is_built(folder) and not os.path.isdir(target):
            return []
        return list(Search(MAX_FILES, lambda path: path != folder and self._is_built(path)).files_under(folder))

    def _transfer(self, change: Change, path: str, old: str, new: str, top: str) -> None:
        if old == new:
            return
        if new in self._sources.get(old, ()):  # as in `jq . a > tmp && mv tmp a`
            self._saved.add(new)
        if not change.keeps_old:
            self._replace(path, new)
        if change.kind is not Kind.MOVE:
            self._saved.add(old)
            if new == top or os.path.lexists(new):
                self._mark(new, changed=True, made=not os.path.lexists(new) or None)
            return
        origin = self._arrived.pop(old, old)
        is_theirs = os.path.isfile(origin) and self._may_hold_work(origin) and not self._is_own(origin)
        if not is_theirs or os.path.lexists(new) or self._is_own(new):
            self._mark(new, changed=True, made=False if is_theirs else not os.path.lexists(new) or None)
        if os.path.isfile(origin) and self._may_hold_work(origin):
            self._arrived[new] = origin
            if os.path.isdir(parent(new)) and not (change.keeps_old and os.path.lexists(new)):
                self._left.add(origin)
            if not self._is_kept(new) and not self._is_restorable(origin):
                self._keep(origin)
                self.plan.moved |= {top} if is_theirs else set()

    def _write(self, part: Part, change: Change, path: str, file: str) -> None:
        has_content = os.path.isfile(file) and os.path.getsize(file) > 0
        if change.kind is Kind.REPLACE:
            if has_content and path in part.sources and self._is_kept(file):
                self._keep(file)
                self._facts.unchecked[path] = READS_ITS_OUTPUT
            self._replace(path, file)
            self._sources[file] = tuple(map(self._real, part.sources))
        elif change.kind is Kind.EDIT:
            self._lose(path, self._arrived.get(file, file), is_known=True)
        elif change.kind is Kind.APPEND and has_content and is_worth_a_copy(file, self._facts):
            self.plan.extras[file] = None
        self._mark(file, changed=True, made=not os.path.lexists(file) or None)

    def _replace(self, path: str, file: str) -> None:
        if moved_here := self._arrived.pop(file, None):
            self._left.discard(moved_here)
            self._lose(path, moved_here, is_known=self._was_read(moved_here))
        if os.path.isfile(file):
            self._lose(path, file, is_known=file in self._left or file in self._saved or self._was_read(file))

    def _lose(self, path: str, file: str, *, is_known: bool = False, in_index_too: bool = False) -> None:
        """The file's present content goes. With `is_known`, the agent knows what it replaces."""
        if not os.path.isfile(file) or not os.path.getsize(file) or self._is_disposable(file):
            return
        if self._is_restorable(file, in_index_too=in_index_too):
            return
        if self._is_secret(file):
            if not (self._is_own(file) and credentials.is_free_of_secrets(file)) and file not in self._left:
                self._facts.losses.setdefault(path, file)
            return
        self._keep(file)
        if not (is_known or self._is_own(file) or self._is_log(file)):
            self._facts.losses.setdefault(path, file)

    def _keep(self, file: str) -> None:
        if self._facts.is_in_project(file) and not self._is_secret(file):
            (self.plan.extras if self._is_log(file) else self.plan.copies)[file] = None

    def _is_committed(self, file: str) -> bool:
        """A quick first look at each of many files. False at a fault, which counts only if the file matters."""
        try:
            repository = self._repository(file.rpartition("/")[0] or "/")
            return repository is not None and repository.is_committed(file)
        except (OSError, Unreadable):
            return False

    def _is_restorable(self, file: str, *, in_index_too: bool = False) -> bool:
        """`in_index_too`: the index loses the content as well."""
        if not (repository := None if "/.git/" in file else self._facts.repository(parent(file))):
            return False
        return (repository.is_committed if in_index_too or "unstages" in self._index else repository.can_restore)(file)

    def _is_disposable(self, file: str) -> bool:
        """Temp files, build output and compiled programs, unless the user's own file has been moved there."""
        if self._holds_moved_work(file):
            return False
        if self._is_built(file) or self._place(file) in ("temp", "device") or file.endswith("/.git"):
            return True
        if not (os.access(file, os.X_OK) and self._facts.is_in_project(file)):
            return False
        with open(file, "rb") as program:
            return program.read(4).startswith(EXECUTABLE_MAGIC)

    def _is_log(self, file: str) -> bool:
        repository = self._facts.repository(parent(file)) if file.endswith(".log") else None
        return bool(repository and repository.is_ignored(file))

    def _is_secret(self, file: str) -> bool:
        return self._facts.is_credential(file) or credentials.holds_private_key(file)

    def _is_built(self, path: str) -> bool:
        return self._facts.is_built(path) and not self._holds_moved_work(path)

    def _is_kept(self, path: str) -> bool:
        """Whether it lies in the project, and is not build output."""
        return self._facts.is_in_project(path) and not self._facts.is_built(path)

    def _may_hold_work(self, path: str) -> bool:
        """Whether the disk is searched for what a delete there loses. Elsewhere the model judges by the place alone."""
        return self._facts.is_in_project(path) or self._facts.is_credential(path) or self._holds_moved_work(path)

    def _holds_moved_work(self, path: str) -> bool:
        """Whether an earlier call moved the user's own files there."""
        return any(overlap(path, moved) for moved in self._facts.past.moved)

    def _place(self, path: str) -> str:
        return place_of(path, self._facts.roots, self._facts.home)

    def _is_own(self, path: str) -> bool:
        """Whether the conversation made the file, or the folder that it came in."""
        while self._facts.is_in_project(path) or self._facts.is_credential(path):
            if (made := (self._mark_of(path) or Mark()).made) is not None:
                return made and path not in self._arrived
            path = parent(path)
        return False

    def _was_read(self, file: str) -> bool:
        """A file that has changed since counts only if the agent has changed it too."""
        mark = self._facts.past.mark_of(file)
        return bool(mark and mark.read and (mark.changed or mark.read == os.stat(file).st_mtime_ns))

    def _mark_of(self, path: str) -> Mark | None:
        return self._facts.past.mark_of(path)

    def _mark(self, path: str, *, made: bool | None = None, changed: bool = False, read: int | None = None) -> None:
        old = self.plan.marks.get(path) or self._mark_of(path) or Mark()
        if changed and old.read and os.path.isfile(path) and not self._was_read(path):
            old = replace(old, read=None)
        self.plan.marks[path] = Mark(old.made if made is None else made, old.changed or changed, read or old.read)

    def _real(self, path: str) -> str:
        return self._facts.destination(path)

    def _real_folder(self, path: str) -> str:
        """Deleting or moving a link takes the link, and not what it leads to."""
        if is_windows(path) and not os.path.islink(path):  # its own name may be in another case
            return self._real(path)
        return posixpath.join(self._real(parent(path)), posixpath.basename(path))


def _reaches_ignored(change: Change) -> bool:
    return change.kind in (Kind.CLEAN_IGNORED, Kind.CLEAN_ALL) or any(text[0] == "!" for text in change.excluded)


def _members(archive: str) -> list[str]:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                return zipped.namelist()[:MAX_FILES]
        if os.path.isfile(archive) and os.path.getsize(archive) <= _MAX_ARCHIVE_BYTES:
            with tarfile.open(archive) as packed:
                return [member.name for member in islice(packed, MAX_FILES)]
    except (tarfile.TarError, zipfile.BadZipFile, EOFError):
        pass  # the program cannot unpack it either
    return []
