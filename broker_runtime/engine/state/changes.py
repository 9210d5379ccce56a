"""What differs now from the baseline, and which of that counts as state that depends on the packets."""

from collections import defaultdict
from collections.abc import Collection
from itertools import repeat
from operator import is_
from types import ModuleType
from typing import Any

from msgspec import Struct

from broker_runtime.engine.state import kinds
from broker_runtime.engine.state.baseline import Baseline
from broker_runtime.engine.state.forms import CONTENT, Form, Keyed
from broker_runtime.engine.state.lru import Results
from broker_runtime.engine.state.nodes import LARGE, Node, OpenNode, Place, WholeNode
from broker_runtime.engine.state.watches import PERHAPS_CHANGED, Watch, default_database_trouble, watch_for

_MOST_SIFTED = 10_000  # entries; a larger dict is taken to hold no connections


class Changes(Struct):
    patches: list[tuple[OpenNode, Form, Any]] = []
    wholes: list[WholeNode] = []
    by_value: set[int] = set()  # the ids of baseline objects that a reference would not bring back
    troubles: list[str] = []  # what holds data, and cannot be saved
    unfinished: list[str] = []  # what a crash would lose outside the process
    unknown: list[str] = []  # what cannot be saved, and may hold data
    let_go: list[tuple[OpenNode, Form, Any]] = []  # patches of what is no longer in its place
    contents: dict[tuple[Node | None, Form | None], Any] = {}  # of all that has changed

    def keeps(self, node: Node) -> bool:
        """Whether it is still where `setup` left it. If not, it is saved like a new object, or not at all."""
        if not (held := any(map(self._holds, node.places))):
            self.by_value.add(id(node.value))
        return held

    def _holds(self, place: Place) -> bool:
        owner = place.owner
        if not isinstance(owner, OpenNode) or place.form is None:
            return True
        if (now := self.contents.get((owner, place.form))) is not None:
            first = owner.before[place.form][place.key]
            if not (any(map(is_, now, repeat(first))) if isinstance(now, list) else now.get(place.key) is first):
                return False
        return len(owner.places) > 1 or self._holds(owner.place)


class Surveyor:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.counted: set[str] = set()  # labels; once state, always state
        self._memos: dict[Node, bool] = {}
        self._sizes: dict[str, tuple[int, bool]] = {}  # of what was loaded at first use: its id, and if it is large

    def survey(self, skip_large: bool = False, forced: Collection[str] | None = ()) -> Changes:
        """The objects with a label in `forced`, or all for None, are taken as changed."""
        changes, baseline = Changes(), self.baseline
        wholes = [
            it for it in baseline.wholes if forced is None or it.place.label in forced or _differs(it, skip_large)
        ]
        replaced = _places_to_replace(wholes, changes)
        deltas = []
        for node in baseline.opens:
            for form, before in node.before.items():
                stale, now = replaced.get((node, form), ()) if replaced else (), form.read(node.value)
                if delta := form.delta(before, now, {*stale, *node.always} if node.always else stale):
                    changes.contents[node, form] = now
                    deltas.append((node, form, delta, stale))
        for whole in filter(changes.keeps, wholes):
            changes.wholes.append(whole)
            if whole.changed and whole.counts:
                self._count(whole, whole.place)
        for node, form, delta, stale in deltas:
            if not changes.keeps(node):
                changes.let_go.append((node, form, delta))
            elif delta := self._sifted(node, form, delta, stale, changes):
                changes.patches.append((node, form, delta))
        self._look_for_trouble(changes)
        return changes

    def is_memo(self, node: Node) -> bool:
        if node not in self._memos:
            self._memos[node] = any(map(self.baseline.code.caching.is_memo, self.baseline.names_of(node)))
        return self._memos[node]

    def _sifted(self, node: OpenNode, form: Form, delta: Any, replaced: Collection[Any], changes: Changes) -> Any:
        """Without the entries that the code makes again by itself."""
        if not isinstance(form, Keyed):
            self._count(node, node.place)
            return delta
        changed, removed, order = delta
        if form.has_names:
            changed = {key: it for key, it in changed.items() if not node.hides(key, it)}
            removed = [key for key in removed if not node.hides(key)]
        for key in self._made_again(node, form, changed, changes):
            changed.pop(key, None)
        if form.has_names or form is CONTENT:
            for key in [*changed, *removed]:
                if key not in replaced:
                    self._count_entry(node, form, key, changed.get(key))
        elif removed or order or len(changed) > len(replaced):
            is_memo = isinstance(form, Results) and not self.baseline.code.writing.surely_changes(node.place.name)
            if not is_memo and not _are_generators(changed):
                self._count(node, node.place)
        return (changed, removed, order) if changed or removed or order else None

    def _made_again(self, node: OpenNode, form: Form, changed: dict[Any, Any], changes: Changes) -> set[Any]:
        keys: set[Any] = set()
        if len(changed) > _MOST_SIFTED or kinds.SCALARS.issuperset(map(type, changed.values())):
            return keys
        for key, value in changed.items():
            if type(value) in kinds.SCALARS or id(value) in self.baseline.nodes:
                continue
            if not form.has_names and form is not CONTENT and _is_surely_data(type(value)):
                continue
            place = self.baseline.place_in(node, form, key)
            if self._is_opened(value, place, changes) or self._is_large_and_loaded(value, place):
                keys |= {key, *self.baseline.code.caching.loaded_with.get(place.name, ())} if form.has_names else {key}
        return keys

    def _is_opened(self, value: Any, place: Place, changes: Changes) -> bool:
        kind = type(value)
        watch = watch_for(value, new=True)
        if watch and (trouble := watch.trouble()):
            self._note_trouble(place, watch, trouble, changes)
        if place.foreign and "_socket.socket" in kinds.lineage(kind):
            changes.unknown.append(f"{place.address} holds a connection")
        if watch or kinds.is_resource(kind) or issubclass(kind, ModuleType):
            return True
        return self.baseline.is_untrained_model(kind, place.name) and not self._may_differ(place)

    def _may_differ(self, place: Place) -> bool:
        """A model that has taken the place of another would not be loaded again."""
        assert isinstance(place.owner, OpenNode) and place.form
        return place.owner.before[place.form].get(place.key) is not None

    def _is_large_and_loaded(self, value: Any, place: Place) -> bool:
        code = self.baseline.code
        if not code.caching.is_loaded_once(place.name) or code.writing.may_change(place.name):
            return False
        if self._sizes.get(place.address, (0, False))[0] != id(value):
            try:
                self._sizes[place.address] = id(value), self.baseline.memo.digest(value).size > LARGE
            except Exception:
                self._sizes[place.address] = id(value), True  # as the code only reads it, it holds no data
        return self._sizes[place.address][1]

    def _count(self, node: Node, place: Place) -> None:
        if place.label not in self.counted and not self.is_memo(node):
            self.counted.add(place.label)

    def _count_entry(self, node: OpenNode, form: Form, key: Any, value: Any) -> None:
        if not node.separator and node.place.label in self.counted:
            return
        place, caching = self.baseline.place_in(node, form, key), self.baseline.code.caching
        if place.label in self.counted or kinds.is_random_generator(type(value)):
            return
        is_cache = caching.is_loaded_once(place.name) or caching.is_memo(place.name)
        if not (is_cache or self._is_equal_copy(node.before[form].get(key), value)):
            self._count(node, place)

    def _is_equal_copy(self, first: Any, value: Any) -> bool:
        """As a scratch list is, which each call ends by making anew."""
        original = self.baseline.nodes.get(id(first))
        if not isinstance(original, OpenNode) or type(first) is not type(value) or type(value) not in kinds.CONTAINERS:
            return False
        return all(form.delta(before, form.read(value)) is None for form, before in original.before.items())

    def _note_trouble(self, place: Place, watch: Watch, trouble: str, changes: Changes) -> None:
        (changes.troubles if watch.is_state else changes.unfinished).append(f"{place.address} {trouble}")
        if watch.is_state and trouble != PERHAPS_CHANGED:
            self.counted.add(place.label)

    def _look_for_trouble(self, changes: Changes) -> None:
        for node in self.baseline.watched:
            trouble = node.watch.trouble() if node.watch else f"holds a {kinds.name_of(type(node.value))}"
            if not (trouble and changes.keeps(node)):
                continue
            if node.watch:
                self._note_trouble(node.place, node.watch, trouble, changes)
            else:
                changes.unknown.append(f"{node.place.address} {trouble}")
        imports = self.baseline.code.source.imports.values()
        if any("duckdb" in each.values() for each in imports) and (trouble := default_database_trouble()):
            changes.troubles.append(trouble)


def _differs(whole: WholeNode, skip_large: bool) -> bool:
    return (whole.changed if skip_large and whole.is_large else whole.has_changed()) or whole.is_lent()


def _places_to_replace(wholes: list[WholeNode], changes: Changes) -> dict[tuple[Node | None, Form | None], set[Any]]:
    """An object that cannot be refilled is saved as a new value of each entry that leads to it."""
    keys = defaultdict(set)
    for whole in wholes:
        for place in () if whole.filling else whole.places:
            keys[place.owner, place.form].add(place.key)
            changes.by_value.add(id(whole.value))
            if place.form is None and whole.changed:
                changes.troubles.append(f"{whole.place.address} is held by {place.label}, which would keep the old one")
    return keys


def _is_surely_data(kind: type) -> bool:
    return kind in kinds.CONTAINERS or kind is tuple or kinds.is_value(kind)


def _are_generators(entries: dict[Any, Any]) -> bool:
    return bool(entries) and all(kinds.is_random_generator(type(it)) for it in entries.values())
