"""Walks all that the user's code can reach, and notes how it stands right after `setup`."""

import gc
import sys
from collections import deque
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from broker_runtime.api.keyed import KeyedState
from broker_runtime.engine.state import kinds
from broker_runtime.engine.state.code.source import LOCAL
from broker_runtime.engine.state.code.users_code import UsersCode
from broker_runtime.engine.state.forms import (
    ATTRIBUTES,
    CONTENT,
    NAMESPACE,
    QUEUED,
    QUEUES,
    VARIABLES,
    Form,
    fixed_parts,
    forms_of,
)
from broker_runtime.engine.state.kinds import CONTAINERS, SCALARS, is_value, lineage, name_of, package_of
from broker_runtime.engine.state.lru import CHANGEABLE_RESULTS, RESULTS, Results
from broker_runtime.engine.state.nodes import Node, OpenNode, Place, WholeNode
from broker_runtime.engine.state.pickling import Memo
from broker_runtime.engine.state.watches import Watch, is_read_file, watch_for
from broker_runtime.engine.state.wholes import filling_of

RUNNERS_OWN = {"adapter", "conf", "context", "TRANSIENT"}
BRICK, FIXTURE, MODULE, OTHER = "brick", "fixture", "module", "other"  # the kinds of root

MOST_ENTRIES, MOST_OBJECTS = 10_000, 1_000  # a container with more is taken whole
MOST_FIELDS = 32  # unless it is a record of so few, whose fields are then taken one by one
LIKELY_DRAWN_LIMIT = 256 << 10  # bytes
_RAW = frozenset({"_socket.socket", "subprocess.Popen"})

Root = tuple[str, str]  # its kind and its name


class Baseline:
    def __init__(self, code: UsersCode, transient: Collection[str]) -> None:
        self.code = code
        self.roots: dict[Root, Any] = {}
        self.nodes: dict[int, Node] = {}  # by the id of the object, in the order of their numbers
        self.opens: list[OpenNode] = []
        self.wholes: list[WholeNode] = []
        self.watched: list[Node] = []
        self.memo = Memo([])
        self._transient = transient
        self._left_out: dict[int, tuple[Any, Place]] = {}
        self._pending: deque[OpenNode] = deque()

    def add(self, roots: dict[Root, Any], late: bool = False) -> None:
        """An object is known by the shortest way to it from the first kind of root that leads there."""
        self.roots |= roots
        known = len(self.nodes)
        for group in ((FIXTURE, BRICK, MODULE), (OTHER,)):
            for root, value in roots.items():
                if root[0] in group:
                    self._visit(value, Place(None, None, root, (), root[1], root[1], "", late=late))
            while self._pending:
                self._open(self._pending.popleft())
        for value, place in self._left_out.values():
            self.nodes.setdefault(id(value), Node(value, [place]))
        self._take_stock(list(self.nodes.values())[known:])

    def place_in(self, node: OpenNode, form: Form, key: Any) -> Place:
        around = node.place
        label, address, name = around.label, around.address, around.name
        is_record = not around.foreign or type(node.value) in (dict, SimpleNamespace)
        if form is VARIABLES or (form.has_names and node.is_users):
            separator = ":" if form is VARIABLES else "."
            label = f"{label}{separator}{key}" if node.separator else label
            address, name = f"{address}{separator}{key}", key + LOCAL * (form is VARIABLES)
        elif isinstance(key, str) and is_record and self.code.drawing.knows(key):
            name = key
        foreign = not node.is_users and (around.foreign or _is_librarys(node.value))
        return Place(node, form, key, (), label, address, name, foreign, around.late)

    def names_of(self, node: Node) -> set[str]:
        """Every name on a way to it, as changing a part changes the whole."""
        names, seen, pending = set(), set[Node](), [node]
        while pending:
            for place in pending.pop().places:
                names.add(place.name)
                if isinstance(owner := place.owner, OpenNode) and not owner.is_users and owner not in seen:
                    seen.add(owner)
                    pending.append(owner)
        return names - {""} or {""}

    def is_untrained_model(self, kind: type, name: str) -> bool:
        return kinds.is_model(kind) and not (self.code.trains or self.code.writing.surely_changes(name))

    def _visit(self, value: Any, place: Place) -> None:
        if is_value(type(value)):
            return
        if node := self.nodes.get(id(value)):
            node.places.append(place)
        elif (parts := fixed_parts(value)) is not None and not self._is_too_much(value):
            for step, part in parts:
                self._visit(part, place._replace(inner=(*place.inner, step)))
        elif node := self._node_for(value, place):
            self.nodes[id(value)] = node
            if isinstance(node, OpenNode):
                self._pending.append(node)

    def _node_for(self, value: Any, place: Place) -> Node | None:
        """None for a library's module, class or function, which is pickled by its name."""
        kind, root = type(value), None if place.owner else place.key[0]
        if issubclass(kind, ModuleType | type | FunctionType):
            return self._definition(value, place)
        if root == FIXTURE:
            return Node(value, [place])
        if root == BRICK:
            return self._opened(value, place, forms_of(kind), ".", RUNNERS_OWN | {*self._transient})
        if kind in (CellType, ContextVar):
            return self._opened(value, place, (CONTENT,))
        if issubclass(kind, KeyedState):
            return self._keyed(value, place)
        if self.code.owns(kind):
            return self._users_object(value, place)
        return self._librarys_object(value, place)

    def _definition(self, value: Any, place: Place) -> Node | None:
        if isinstance(value, ModuleType):
            if self.code.modules.get(name := value.__name__) is not value and value not in self.code.modules.values():
                return None
            place = place._replace(label=place.label if place.owner is None else name)
            hidden = {"TRANSIENT", *self._transient, *vars(value).get("TRANSIENT", ())}
            return self._opened(value, place, (NAMESPACE,), ".", hidden)
        if isinstance(value, type):
            hidden = {"TRANSIENT", *self._transient, *_transient_of(value)}
            return self._opened(value, place, (NAMESPACE,), ".", hidden) if self.code.owns(value) else None
        if value.__globals__.get("__name__") in self.code.modules:
            return self._opened(value, place, (VARIABLES, NAMESPACE), ".", {*self._transient})
        if "__wrapped__" in vars(value):
            return self._wrapper(value, place, NAMESPACE)
        is_ours = str(value.__module__).startswith("broker_runtime")
        return self._opened(value, place, () if is_ours else (VARIABLES,)) if "<" in value.__qualname__ else None

    def _wrapper(self, value: Any, place: Place, form: Form) -> Node:
        """What a library's decorator keeps for itself, such as a memo or its statistics, is no state."""
        node = self._opened(value, place, (form,), ".", {*self._transient})
        node.shown = {"__wrapped__", *self.code.source.stored}
        function = value.__wrapped__
        is_cache = name_of(type(value)) == "functools._lru_cache_wrapper" and isinstance(function, FunctionType)
        if is_cache and self.code.owns(function):
            if not self.code.caching.gives_alike(function.__name__):
                node.before[RESULTS] = None
            elif self.code.writing.may_change(function.__name__):
                node.before[CHANGEABLE_RESULTS] = None
        return node

    def _keyed(self, value: Any, place: Place) -> Node:
        """Its entries are saved apart. What its functions close over is plain state."""
        node = self._opened(value, place, (ATTRIBUTES,), hidden={"entries", *_transient_of(type(value))})
        if place.late:
            node.watch = Watch(lambda: "is a KeyedState in a module that `setup` has not imported", is_state=True)
        return node

    def _users_object(self, value: Any, place: Place) -> Node:
        kind = type(value)
        says_how = any(map(self.code.owns, kinds.pickling_hooks(kind)))
        is_service = kinds.is_resource(kind) or self.is_untrained_model(kind, place.name)
        is_queue = not QUEUES.isdisjoint(lineage(kind))
        if says_how or not (is_service or is_queue or kinds.is_plain(kind)) or self._is_too_much(value):
            return self._whole(value, place)
        forms = (QUEUED, *forms_of(kind)) if is_queue else forms_of(kind)
        node = self._opened(value, place, forms, hidden=set(_transient_of(kind)))
        if is_service or is_queue:
            node.shown, node.watch = self.code.source.stored, watch_for(value)
        return node

    def _librarys_object(self, value: Any, place: Place) -> Node:
        kind = type(value)
        if kind in CONTAINERS:
            is_whole = self._is_too_much(value) or self._must_be_replaced(value, place)
            return self._whole(value, place) if is_whole else self._opened(value, place, forms_of(kind))
        if not QUEUES.isdisjoint(lineage(kind)):
            return self._opened(value, place, (QUEUED,))
        if kind.__dictoffset__ and "__wrapped__" in ATTRIBUTES.read(value):
            return self._wrapper(value, place, ATTRIBUTES)
        if is_read_file(value):
            return self._whole(value, place)
        if watch := watch_for(value):
            return Node(value, [place], self._with_cursor(value, place, watch))
        if place.foreign and not _RAW.isdisjoint(lineage(kind)):
            return Node(value, [place], unknown=True)  # a client that we do not know
        if kinds.is_resource(kind) or self.is_untrained_model(kind, place.name) or _is_descriptor(value, place):
            return Node(value, [place])
        is_ours = package_of(kind) == "broker_runtime"
        if kinds.is_plain(kind) and not (kinds.pickling_hooks(kind) or is_ours or self._is_too_much(value)):
            return self._opened(value, place, forms_of(kind))
        return self._whole(value, place, counts=not kinds.is_random_generator(kind))

    def _with_cursor(self, value: Any, place: Place, watch: Watch) -> Watch:
        if "Cursor" in type(value).__name__ and self.code.writing.surely_changes(place.name):
            return Watch(lambda: "is a cursor whose rows are being read", is_state=True)
        return watch

    def _opened(
        self, value: Any, place: Place, forms: Collection[Form], separator: str = "", hidden: set[str] | None = None
    ) -> OpenNode:
        is_users = bool(separator) or self.code.owns(type(value))
        before = dict.fromkeys(forms)
        return OpenNode(value, [place], before=before, hidden=hidden or set(), separator=separator, is_users=is_users)

    def _whole(self, value: Any, place: Place, counts: bool = True) -> Node:
        return WholeNode(value, [place], filling=filling_of(value), counts=counts)

    def _must_be_replaced(self, container: Any, place: Place) -> bool:
        """Another `setup` would not leave the same keys in it, so a list of changes would not do."""
        unseen = place.late and self.code.writing.may_change(place.name)
        drawn = container and not place.foreign and self.code.drawing.recipe(place.name)
        return bool(unseen or (drawn and _is_plain_data(container)))

    def _is_too_much(self, value: Any) -> bool:
        """To go through entry by entry, or to find again by its keys."""
        if not isinstance(value, dict | list | tuple | set | frozenset | deque):
            return False
        if isinstance(value, dict | set | frozenset) and not _are_plain_keys(value):
            return True
        is_record = isinstance(value, dict | tuple) and len(value) <= MOST_FIELDS
        if is_record and (isinstance(value, tuple) or all(isinstance(it, str) and len(it) > 1 for it in value)):
            return False
        return len(value) > MOST_ENTRIES or self._holds_many_objects(value)

    def _holds_many_objects(self, container: Any) -> bool:
        seen, level = set[int](), [container]
        while level and len(seen) <= MOST_OBJECTS:
            inner = (it for it in gc.get_referents(*level) if type(it) not in SCALARS and id(it) not in seen)
            found = {id(it): it for it in inner if not callable(it)}
            seen |= found.keys()
            level = [it for it in found.values() if type(it) in (*CONTAINERS, tuple) or self.code.owns(type(it))]
        return len(seen) > MOST_OBJECTS

    def _open(self, node: OpenNode) -> None:
        self.opens.append(node)
        node.hidden |= {name.rpartition(".")[2] for name in self._transient if self._is_address(name, node)}
        for form in node.before:
            node.before[form] = form.read(node.value)
            for key, value in self._entries(node, form):
                place = self.place_in(node, form, key)
                self._note_entry(node, value, place)
                self._visit(value, place)

    def _is_address(self, dotted: str, node: OpenNode) -> bool:
        """As "index.client" is for the attribute `client` of `self.index`."""
        return "." in dotted and node.place.address.endswith(f".{dotted.rpartition('.')[0]}")

    def _entries(self, node: OpenNode, form: Form) -> Iterator[tuple[Any, Any]]:
        is_module = isinstance(node.value, ModuleType)
        imports = self.code.source.imports.get(node.value.__name__, {}) if is_module else {}
        for key, value in form.entries(node.before[form]):
            is_librarys = key in imports and self._is_from_library(imports[key]) and key not in self.code.source.stored
            if form.has_names and (key in node.hidden or is_librarys):
                if not (is_value(type(value)) or isinstance(value, ModuleType | type | FunctionType | tuple)):
                    self._left_out[id(value)] = value, self.place_in(node, form, key)
            elif not (form.has_names and node.hides(key, value)) and (
                not isinstance(form, Results) or _are_plain_keys([key])
            ):
                yield key, value

    def _is_from_library(self, dotted: str) -> bool:
        package = dotted.partition(".")[0]
        return bool(package) and not any(name.partition(".")[0] == package for name in self.code.modules)

    def _note_entry(self, node: OpenNode, value: Any, place: Place) -> None:
        assert place.form
        if place.late and node.is_users and place.name in self.code.writing.rebound:
            node.always.add(place.key)
        is_plain = not isinstance(place.form, Results) and _holds_a_value(value)
        if is_plain and (recipe := self.code.drawing.recipe(place.name)):
            is_small = sys.getsizeof(value) < LIKELY_DRAWN_LIMIT
            if recipe.certain or (is_small and not place.foreign):
                node.drawn[place.form, place.key] = place.name

    def _take_stock(self, nodes: list[Node]) -> None:
        objects = [node.value for node in self.nodes.values()]
        wholes = {id(node.value) for node in self.nodes.values() if isinstance(node, WholeNode)}
        digesting = Memo(objects, by_value=wholes)
        for node in nodes:
            if isinstance(node, WholeNode):
                self._weigh(node, digesting)
            if (node.watch or node.unknown) and not self._is_left_out(node):
                self.watched.append(node)
        self.memo = Memo(objects)

    def _weigh(self, node: WholeNode, digesting: Memo) -> None:
        names, place, kind = self.names_of(node), node.place, type(node.value)
        node.is_only_read = not any(map(self.code.writing.may_change, names))
        node.take_stock(digesting)
        if node.digest is None:
            holds_no_data = kinds.is_from_client_package(kind) or package_of(kind) == "broker_runtime"
            node.unknown = not holds_no_data
            return
        if place.late and not node.is_only_read:
            node.changed, node.counts = True, node.counts and any(map(self.code.writing.surely_changes, names))
        if recipe := self.code.drawing.recipe(place.name):
            is_data = not place.foreign and (kind in CONTAINERS or node.filling == "array" or kinds.is_model(kind))
            node.drawn = place.name if recipe.certain or (is_data and node.digest.size < LIKELY_DRAWN_LIMIT) else ""
        self.wholes.append(node)

    def _is_left_out(self, node: Node | None) -> bool:
        """It, or what it is part of, has a name in TRANSIENT beside the one by which it was found."""
        while node and id(node.value) not in self._left_out:
            node = node.place.owner
        return node is not None


def _transient_of(kind: type) -> Collection[str]:
    listed = getattr(kind, "TRANSIENT", ())
    return listed if isinstance(listed, list | tuple | set | frozenset) else ()


def _is_librarys(value: Any) -> bool:
    return type(value) not in CONTAINERS and package_of(type(value)) not in ("builtins", "types", "queue")


def _is_descriptor(value: Any, place: Place) -> bool:
    return hasattr(type(value), "__get__") and place.owner is not None and isinstance(place.owner.value, type)


def _are_plain_keys(keys: Collection[Any]) -> bool:
    others = {kind for kind in set(map(type, keys)) if not is_value(kind)}
    if not all(issubclass(kind, tuple | frozenset) for kind in others):
        return False
    return not others or _are_plain_keys([part for key in keys if type(key) in others for part in key])


def _holds_a_value(held: Any) -> bool:
    """Itself, or for good, as a tuple or a partial does. The objects in it answer for themselves."""
    parts = (part for _, part in fixed_parts(held) or () if part is not None)
    return is_value(type(held)) or type(held) is frozenset or any(map(_holds_a_value, parts))


def _is_plain_data(container: Any) -> bool:
    seen, level = set[int](), [container]
    while level:
        level = [it for it in gc.get_referents(*level) if not is_value(type(it)) and id(it) not in seen]
        seen.update(map(id, level))
        level = [it for it in level if name_of(type(it)) != "numpy.ndarray" and not isinstance(it, type | FunctionType)]
        if not all(type(it) in (*CONTAINERS, tuple) for it in level):
            return False
    return True
