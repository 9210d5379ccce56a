"""State is whatever has changed since `setup`. This finds it, saves it, puts it back, and undoes changes to it."""

import importlib
import io
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from broker_runtime.api.keyed import KeyedState
from broker_runtime.engine.state import formats
from broker_runtime.engine.state.baseline import BRICK, FIXTURE, MODULE, OTHER, Baseline, Root
from broker_runtime.engine.state.changes import Changes, Surveyor
from broker_runtime.engine.state.code.users_code import UsersCode, users_modules
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.state.forms import Keyed
from broker_runtime.engine.state.interpreter import Generators
from broker_runtime.engine.state.kinds import is_random_generator, lineage
from broker_runtime.engine.state.migration import Migration
from broker_runtime.engine.state.nodes import OpenNode, Place, WholeNode
from broker_runtime.engine.state.pickling import Loader, Memo
from broker_runtime.engine.state.restoring import ALL_FORMS, Restoration, fitting, outline_of
from broker_runtime.engine.state.secrets import Secrets
from broker_runtime.engine.state.threads import Threads
from broker_runtime.engine.state.wholes import FILLINGS
from broker_runtime.system.owners import owner

STATE_LIMIT = 1 << 30
UNDISTURBED = (0.1, 0.5, 2.0, 8.0, 30.0)  # seconds for which other threads may have to wait
T = TypeVar("T")
_LOCKS = ("_thread.lock", "_thread.RLock", "threading.Condition")


class _Restless(Exception):
    """One of the brick's threads changed the state while it was being read."""


class Subject(Struct, frozen=True):
    """A brick that has been set up."""

    folder: Path  # of the user's code
    module: str
    object: Any = None  # of a class
    function: Any = None  # what is called, with its options
    fixtures: Mapping[str, Any] = {}  # what state may refer to, and is never saved
    transient: Collection[str] = ()
    options: Mapping[str, Any] = {}
    secrets: Collection[tuple[str, str]] = ()  # by variable
    launch: str = ""  # differs with each start of an endless run
    remakes_unknown: bool = False  # an object that cannot be saved is left out, where it is not known to hold data


class Undoing(NamedTuple):
    data: bytes
    memo: Memo
    wholes: list[WholeNode]
    by_value: set[int]


class StateTracker:
    def __init__(self, subject: Subject) -> None:
        """Call this right after `setup`."""
        self._subject = subject
        self._secrets = Secrets(subject.secrets)
        self._known_modules: dict[str, bool] = {}
        self._module_count = 0
        self._package = _installed_package(subject)
        self._code = self._users_code()
        self._set_up_with = list(self._code.modules)
        self.threads = Threads(lambda: self._code)
        self._generators = Generators()
        self._take_baseline()
        self.unknown: list[str] = []  # what the last `save` has left out, as it is not known to hold data

    def names(self) -> list[str]:
        """Of the state that depends on the packets. Random generators and caches are saved, but are not named."""
        self._survey()
        return sorted(self._surveyor.counted)

    def keyed(self) -> dict[str, KeyedState[Any, Any]]:
        """By a name that each `setup` gives it again. Their entries are no concern of the tracker's."""
        found = [node for node in self._baseline.nodes.values() if issubclass(type(node.value), KeyedState)]
        return {_full_address(node.place): node.value for node in found}

    def check_saveable(self) -> None:
        """Raises Unsaveable for an object that may hold state, and would be in no savepoint."""
        self._saveable(replace(self._survey(skip_large=True), unfinished=[]))

    def save(self) -> tuple[list[str], bytes]:
        """With the names. Raises Unsaveable."""
        data = self._in_one_piece(lambda: self._pickled(self._saveable(self._survey())))
        return sorted(self._surveyor.counted), data

    def restore(self, data: bytes, modules: Collection[str] = ()) -> None:
        """`modules` are those that release 0.1.0 listed beside its state."""
        if formats.version_of(data) == 1:
            return self._restore_format_1(data, modules)
        file = formats.unseal(data, self._secrets)
        with fitting():
            outline = formats.load_outline(file)
        self._import(outline.modules)
        migration = self._migration()
        restoration = Restoration(outline, file, self._baseline, migration)
        with self.threads.held_still(self._locks, UNDISTURBED[0]):
            if restoration.put_back_drawn():
                self._take_baseline()
            self._note_changed(restoration.put_back_changes())
        migration.conclude()

    def savepoint(self, guarded: Collection[str] | None = ()) -> Undoing:
        """What is saved whole is left out until it has changed, unless its name is `guarded`; None guards all."""
        return self._in_one_piece(lambda: self._savepoint(guarded))

    def undo(self, savepoint: Undoing) -> set[str]:
        """Or else returns the names that the savepoint should have guarded.

        Random generators go on, or a call that failed by chance would fail again. Memos keep what they have learned.
        """
        changes = self._survey()
        wholes = (node for node in self._baseline.wholes if node.changed and not is_random_generator(type(node.value)))
        changed = [node for node in wholes if node in changes.wholes or id(node.value) not in savepoint.by_value]
        if unguarded := {node.place.label for node in changed if node not in savepoint.wholes}:
            return unguarded
        objects = savepoint.memo.objects
        patches, fillings = Loader(io.BytesIO(savepoint.data), objects).load() if savepoint.data else ([], [])
        for node, form, delta in (*changes.patches, *changes.let_go):
            if not self._surveyor.is_memo(node):
                form.apply(node.value, _reversed(node, form, delta))
        for number, filling, contents in fillings:
            FILLINGS[filling].refill(objects[number], contents)
        for number, name, delta in patches:
            ALL_FORMS[name].apply(objects[number], delta)
        return set()

    def _savepoint(self, guarded: Collection[str] | None) -> Undoing:
        changes = self._saveable(replace(self._survey(skip_large=True, forced=guarded), unfinished=[]))
        wholes = [node for node in changes.wholes if not is_random_generator(type(node.value))]
        patches = [patch for patch in changes.patches if not self._surveyor.is_memo(patch[0])]
        if not (patches or wholes):
            return Undoing(b"", self._baseline.memo, [], changes.by_value)
        file, memo = io.BytesIO(), self._memo(changes.by_value)
        self._dump(self._numbered(Changes(patches, wholes)), memo, file, changes)
        return Undoing(file.getvalue(), memo, wholes, changes.by_value)

    def _in_one_piece(self, read: Callable[[], T]) -> T:
        """Each attempt gives the brick's threads fewer turns."""
        for undisturbed in UNDISTURBED:
            with suppress(_Restless), self.threads.held_still(self._locks, undisturbed):
                return read()
        raise Unsaveable("a thread keeps changing its state while that is saved; guard the state with a lock")

    def _users_code(self) -> UsersCode:
        subject, self._module_count = self._subject, len(sys.modules)
        modules = users_modules(subject.folder.resolve(), self._known_modules, self._package)
        return UsersCode(dict(sorted(modules.items())), subject.options, self._secrets.values, subject.launch)

    def _take_baseline(self) -> None:
        subject, modules = self._subject, self._code.modules
        roots: dict[Root, Any] = {(FIXTURE, name): value for name, value in subject.fixtures.items()}
        roots |= {} if subject.object is None else {(BRICK, "self"): subject.object}
        roots |= {(MODULE, name): modules[name] for name in self._set_up_with if name in modules}
        roots |= {(OTHER, "process"): subject.function} if subject.module in modules else {}
        for number, thread in enumerate(self.threads.started_by_setup(), start=1):
            given = [getattr(thread, name, None) for name in ("_target", "_args", "_kwargs")]
            roots[OTHER, f"thread {number}"] = thread, *given
        self._baseline = Baseline(self._code, subject.transient)
        self._baseline.add(roots)
        self._surveyor = Surveyor(self._baseline)
        self._add_late_modules()

    def _add_late_modules(self) -> None:
        roots = {(MODULE, name): module for name, module in self._code.modules.items()}
        if late := {root: module for root, module in roots.items() if root not in self._baseline.roots}:
            self._baseline.add(late, late=True)
        self._outline = b""
        self._numbers = {key: number for number, key in enumerate(self._baseline.nodes)}
        self._memos = {frozenset[int](): self._baseline.memo}

    def _notice_imports(self) -> None:
        if len(sys.modules) != self._module_count and (code := self._users_code()).modules != self._code.modules:
            self._code = self._baseline.code = code
            self._add_late_modules()

    def _import(self, modules: Collection[str]) -> None:
        """One that is imported inside `process` is not there yet. One that is gone leaves its state with no place."""
        for module in modules:
            with fitting(), suppress(ModuleNotFoundError):
                importlib.import_module(module)
        self._notice_imports()

    def _survey(self, skip_large: bool = False, forced: Collection[str] | None = ()) -> Changes:
        self._notice_imports()
        return self._surveyor.survey(skip_large, forced)

    def _saveable(self, changes: Changes) -> Changes:
        self.unknown = changes.unknown
        troubles = [*changes.troubles, *changes.unfinished, *self.threads.hidden_state()]
        troubles += [] if self._subject.remakes_unknown else changes.unknown
        if troubles:
            raise Unsaveable(cannot_be_saved(troubles))
        return changes

    def _locks(self) -> list[Any]:
        if not self._code.source.functions.keys().isdisjoint(("__getstate__", "__reduce__", "__reduce_ex__")):
            return []  # such a method may take a lock itself
        nodes = (node for node in self._baseline.nodes.values() if not node.place.foreign)
        return [node.value for node in nodes if not lineage(type(node.value)).isdisjoint(_LOCKS)]

    def _pickled(self, changes: Changes) -> bytes:
        entries, fillings, by_value = self._drawn(changes)
        # A group shares them, and a brick that put back another's would have it draw the same numbers twice.
        are_own = not owner() or any("seed" in name for name in self._code.source.called)
        generators = self._generators.used() if are_own else {}
        if not (changes.patches or changes.wholes or entries or fillings or generators):
            return b""
        self._outline = self._outline or formats.dump_outline(outline_of(self._baseline))
        file = io.BytesIO()
        file.write(self._outline)
        saved = (*self._numbered(changes), entries, fillings, generators)
        self._dump(saved, self._memo(changes.by_value | by_value), file, changes)
        if file.tell() > STATE_LIMIT:
            raise Unsaveable(f"{', '.join(self.names())} is larger than the limit of {STATE_LIMIT >> 30} GiB")
        return formats.seal(file, self._secrets)

    def _numbered(self, changes: Changes) -> tuple[list[Any], list[Any]]:
        numbers = self._numbers
        patches = [(numbers[id(node.value)], form.name, delta) for node, form, delta in changes.patches]
        try:
            return patches, [(numbers[id(it.value)], it.filling, it.contents()) for it in changes.wholes if it.filling]
        except Exception as error:
            raise self._blame(changes, error) from None

    def _drawn(self, changes: Changes) -> tuple[list[Any], list[Any], set[int]]:
        entries, fillings, by_value, numbers = [], [], set(), self._numbers
        for node in self._baseline.opens:
            for (form, key), name in node.drawn.items():
                entries.append((name, numbers[id(node.value)], form.name, key, node.before[form][key]))
        for whole in (it for it in self._baseline.wholes if it.drawn and it not in changes.wholes):
            if whole.filling:
                fillings.append((whole.drawn, numbers[id(whole.value)], whole.filling, whole.contents()))
                continue
            by_value.add(id(whole.value))
            for place in whole.places:
                if isinstance(owner := place.owner, OpenNode) and place.form:
                    held = owner.before[place.form][place.key]
                    entries.append((whole.drawn, numbers[id(owner.value)], place.form.name, place.key, held))
        return entries, fillings, by_value

    def _memo(self, by_value: set[int]) -> Memo:
        if (key := frozenset(by_value)) not in self._memos:
            self._memos[key] = Memo(self._baseline.memo.objects, key)
        return self._memos[key]

    def _dump(self, value: Any, memo: Memo, file: io.BytesIO, changes: Changes) -> None:
        try:
            memo.dump(value, file)
        except Exception as error:
            if isinstance(error, RuntimeError) and any(word in str(error) for word in ("changed", "mutated")):
                raise _Restless from None
            raise self._blame(changes, error) from None

    def _blame(self, changes: Changes, error: Exception) -> Unsaveable:
        """Tries the parts one by one."""
        parts: list[tuple[str, Any]] = [(node.place.address, node.contents) for node in changes.wholes]
        for node, form, delta in changes.patches:
            entries = delta[0].items() if form.has_names else [(None, delta)]
            for key, value in entries:
                place = node.place if key is None else self._baseline.place_in(node, form, key)
                parts.append((place.address, lambda value=value: value))
        faulty, memo = dict[str, None](), self._memo(changes.by_value)
        for address, contents in parts:
            try:
                memo.dump(contents(), io.BytesIO())
            except Exception:
                faulty[address] = None
        return Unsaveable(f"{', '.join(faulty) or 'Its state'} cannot be saved ({error})")

    def _migration(self) -> Migration:
        return Migration(self._code, self._subject.object, self._subject.module)

    def _note_changed(self, objects: Collection[Any]) -> None:
        for value in objects:
            if isinstance(node := self._baseline.nodes.get(id(value)), WholeNode):
                node.changed = True

    def _restore_format_1(self, data: bytes, modules: Collection[str]) -> None:
        from broker_runtime.engine.state.format_1 import Format1

        self._import(modules)
        stored, migration = Format1(self._subject.object, dict(self._subject.fixtures), self._code), self._migration()
        with fitting():
            values, deleted = stored.load(data)
        for name in [*values, *deleted]:
            owner, form, key = stored.slot(name) or (None, None, name)
            if key in self._subject.transient:
                continue
            has_place = form and (key in form.read(owner) or key in self._code.source.stored or key.startswith("_"))
            if form and (has_place or key in ("", "adapter_state") or name in deleted):
                form.apply(owner, ({key: values[name]}, [], None) if name in values else ({}, [key], None))
            elif name in values:
                migration.no_place(owner, key, values[name], name)
        migration.conclude()


def _installed_package(subject: Subject) -> str:
    """Where the brick is an installed module, its whole package is the user's code."""
    file = Path(getattr(sys.modules.get(subject.module), "__file__", None) or subject.folder).resolve()
    is_elsewhere = subject.folder.is_dir() and not file.is_relative_to(subject.folder.resolve())
    return subject.module.partition(".")[0] if is_elsewhere else ""


def _full_address(place: Place) -> str:
    """With the way through containers too."""
    within = "".join(f"[{step!r}]" for step in place.inner)
    if place.owner and place.owner.place.address == place.address:
        return f"{_full_address(place.owner.place)}[{place.key!r}]{within}"
    return place.address + within


def cannot_be_saved(troubles: Collection[str]) -> str:
    """Each trouble begins with an address."""
    parts = (trouble.partition(" ") for trouble in dict.fromkeys(troubles))
    return "; ".join(f"{address} cannot be saved (it {rest})" for address, _, rest in parts)


def _reversed(node: OpenNode, form: Any, delta: Any) -> Any:
    """The delta that leads back to what `setup` left."""
    before = node.before[form]
    if isinstance(form, Keyed):
        changed, removed, _ = delta
        again = {key: before[key] for key in (*changed, *removed) if key in before}
        return again, [key for key in changed if key not in before], list(before) if form.ordered else None
    return (delta[1], delta[0]) if isinstance(before, set) else (before, [])
