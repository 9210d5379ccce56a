"""Pairs a receiver's fields with a source's columns, and says what is wrong where that cannot be done."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from broker_runtime.api.types import ANY, REST, Field, Type
from broker_runtime.data.schema.fit import describe
from broker_runtime.mapping.lookup import Found, Lookup
from broker_runtime.mapping.tables import members, table_rows, unnamed_columns
from broker_runtime.system.wording import closest, did_you_mean, listed, loose

Path = tuple[str, ...]

_NUMBERS = {"bool", "int", "float", "decimal"}
_READ_FROM = {
    **dict.fromkeys(_NUMBERS, _NUMBERS),
    **dict.fromkeys(("date", "datetime"), _NUMBERS - {"bool"} | {"date", "datetime"}),
    **dict.fromkeys(("record", "map"), frozenset({"record", "map"})),
    "time": {"time", "duration"},
    "duration": _NUMBERS - {"bool"} | {"duration"},
    "uuid": {"uuid", "bytes"},
    "bytes": {"bytes"},
}


@dataclass(frozen=True)
class Pair:
    target: Path  # the receiver's field; empty where it takes a bare value
    source: Path  # a column, then the way into its nested value
    type: Type
    required: bool = True
    by: str = "name"  # or "mapping", or "position"


@dataclass
class Match:
    pairs: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    repeated: set[Path] = field(default_factory=set)  # repeated messages that get one element from each row
    nullable: set[Path] = field(default_factory=set)  # nested records that are None where all their cells are empty


def match(source: Type, target: Type, mapping: Mapping[str, str | int]) -> Match:
    """Which column of `source` fills each field of `target`.

    `source` is a record, and messages call it by its `name` (such as "days.csv") where it has one.
    `target` is ANY for untyped receivers: `mapping` then renames, and the other columns come along. For a broker that
    feeds typed and untyped receivers, it is the typed ones' record with one more field, `Field("*", ANY, 0)` (REST):
    its fields are read as declared, and the other columns come along.
    The keys of `mapping` are dotted names or tags; its values are dotted names, or positions that count from 1.
    """
    matcher = _Matcher(source, target)
    if target.kind in ("any", "map"):
        matcher.match_record(Type("record", fields=(Field(REST, target.item or ANY, 0),)), mapping)
    elif target.kind == "record":
        matcher.match_record(target, mapping)
    else:
        matcher.match_bare(target, mapping)
    return matcher.result


class _Matcher:
    def __init__(self, source: Type, target: Type) -> None:
        self.source = source
        self.columns = Lookup(source)
        self.called = source.name or "the source"
        self.receiver = target.name or "the receiver"
        self.prefix = f"{target.name}." if target.name else ""
        self.leaves = [row.name for row in table_rows(target) if row.name != REST]
        self.short_names = Counter(loose(name.rpartition(".")[2]) for name in self.leaves)
        self.chosen: dict[Path, Found | None] = {}  # None where the mapping's column was not found
        self.by_position = False
        self.result = Match()

    def match_record(self, target: Type, mapping: Mapping[str, str | int]) -> None:
        rest = next((field.type for field in target.fields if field.name == REST), None)
        if not mapping and self.leaves and self.columns.names == unnamed_columns(len(self.leaves)):
            mapping = dict(zip(self.leaves, self.columns.names, strict=True))
            self.by_position = True
        added = self._read_mapping(target, mapping, is_open=rest is not None)
        self._fill([field for field in target.fields if field.name != REST], ())
        if rest is not None:
            self._bring_along(added, rest)
        elif target.fields and self.columns.names and not self.result.pairs and not self.result.problems:
            self._complain(
                f"No field of {self.receiver} ({listed(self.leaves)}) is a column of {self.called}.\n"
                f'Its columns are {listed(self.columns.names)}. Pair them with "mapping".'
            )

    def match_bare(self, target: Type, mapping: Mapping[str, str | int]) -> None:
        content = ["content"] if "content" in self.columns.names and target.kind in ("bytes", "str") else []
        choices = list(mapping.values()) or content or self.columns.names
        if len(choices) != 1:
            self._complain(
                f"The receiver takes one {describe(target)}, but {self.called} has the columns "
                f'{listed(self.columns.names)}. Choose one with "mapping": {{"value": "COLUMN"}}.'
            )
        elif found := self._mapped_column(choices[0]):
            self._pair((), found, target, True, "mapping" if mapping else "position")

    def _read_mapping(self, target: Type, mapping: Mapping[str, str | int], is_open: bool) -> list[Path]:
        """Fills `chosen`, and returns the fields that the mapping adds for untyped receivers."""
        fields, added = Lookup(target), []
        for key, column in mapping.items():
            known = fields.by_tag(key) or next(iter(fields.within_records(key)), None)
            path = known.path if known else tuple(key.split("."))
            if not known and (not is_open or any(path[0] == field.name for field in target.fields)):
                mend = did_you_mean(key, self.leaves) or f"Its fields are {listed(self.leaves)}."
                if self.columns.find(key) and fields.find(str(column)):
                    mend = f'The field comes first: write {{"{column}": "{key}"}}.'
                self._complain(f'"{key}" in "mapping" is not a field of {self.receiver}. {mend}')
            elif clash := next((other for other in self.chosen if path[: len(other)] == other[: len(path)]), None):
                self._complain(f'"mapping" fills {".".join(path[: len(clash)])} twice. Remove one of the two.')
            else:
                self.chosen[path] = self._mapped_column(column)
                added += [] if known else [path]
        return added

    def _mapped_column(self, column: str | int) -> Found | None:
        found = self.columns.find(column) if isinstance(column, str) else []
        if len(found) > 1:
            both = " and ".join(f'"{".".join(each.path)}"' for each in found)
            self._complain(f'"{column}" in "mapping" fits {both} in {self.called}. Spell it exactly.')
            return None
        if result := found[0] if found else self.columns.by_tag(str(column)):
            return result
        if isinstance(column, int):
            count = len(self.columns.names)
            self._complain(f'{self.called} has no column {column}. Positions in "mapping" count from 1 to {count}.')
        else:
            names = [row.name for row in table_rows(self.source)]
            mend = did_you_mean(column, names) or f"Its columns are {listed(names)}."
            self._complain(f'"{column}" in "mapping" is not a column of {self.called}. {mend}')
        return None

    def _fill(self, fields: Iterable[Field], parent: Path) -> None:
        for member in fields:
            path = (*parent, member.name)
            if path in self.chosen:
                if found := self.chosen[path]:
                    self._pair(path, found, member.type, member.required, "position" if self.by_position else "mapping")
                continue
            is_split = any(other[: len(path)] == path for other in self.chosen)
            candidates = [] if is_split else self._columns_named(path, member.type)
            if len(candidates) > 1:
                names = [".".join(each.path) for each in candidates]
                self._complain(
                    f'{self.prefix}{".".join(path)} fits both "{names[0]}" and "{names[1]}" in {self.called}. '
                    f'Choose with "mapping": {{"{".".join(path)}": "{names[0]}"}}.'
                )
            elif candidates:
                self._pair(path, candidates[0], member.type, member.required, "name")
            elif members(member.type):
                self._fill_nested(member, path, is_split)
            elif member.required:
                self._complain_of_missing(path, member.type)

    def _fill_nested(self, member: Field, path: Path, is_split: bool) -> None:
        pairs, problems = len(self.result.pairs), len(self.result.problems)
        self._fill(members(member.type), path)
        if len(self.result.pairs) > pairs:
            self.result.repeated |= {path} if member.type.kind == "list" else set()
            self.result.nullable |= {path} if member.type.nullable else set()
        elif not member.required and not is_split:
            del self.result.problems[problems:]
        elif member.required and len(self.result.problems) == problems and not is_split:
            self._complain_of_missing(path, member.type)

    def _columns_named(self, path: Path, type_: Type) -> list[Found]:
        """By the whole dotted name; or, for a nested field whose own name is unique, by that alone."""
        found = self.columns.find(".".join(path))
        if not found and len(path) > 1 and not members(type_) and self.short_names[loose(path[-1])] == 1:
            return self.columns.find(path[-1])
        return found

    def _pair(self, path: Path, found: Found, type_: Type, required: bool, by: str) -> None:
        self.result.pairs.append(Pair(path, found.path, type_, required, by))
        name, column = self.prefix + ".".join(path) or "The receiver", ".".join(found.path)
        if found.type.kind not in ("any", "str", "enum", *_READ_FROM.get(type_.kind, [found.type.kind])):
            self._complain(
                f'{name} is {describe(type_)}, but "{column}" in {self.called} holds {describe(found.type)}. '
                'Change the type of the field, or give it another column with "mapping".'
            )
        elif members(found.type):
            inner = Lookup(found.type)
            for member in members(type_):
                if candidates := inner.find(member.name):
                    nested = Found((*found.path, *candidates[0].path), candidates[0].type)
                    self._pair((*path, member.name), nested, member.type, member.required, by)
                    self.result.pairs.pop()  # only checked, as the value is read whole
                elif member.required and not member.type.nullable:
                    self._complain_of_missing((*path, member.name), member.type)

    def _bring_along(self, added: list[Path], type_: Type) -> None:
        """Renamed columns keep their place among the others."""
        pairs = self.result.pairs
        pairs += [Pair(path, found.path, type_, False, "mapping") for path in added if (found := self.chosen[path])]
        renamed = {pair.source for pair in pairs if pair.by != "name"}
        taken = {pair.target[0] for pair in pairs}
        others = [name for name in self.columns.names if name not in taken and (name,) not in renamed]
        pairs += [Pair((name,), (name,), type_, False) for name in others]
        places = {name: place for place, name in enumerate(self.columns.names)}
        pairs.sort(key=lambda pair: places[pair.source[0]])

    def _complain_of_missing(self, path: Path, type_: Type) -> None:
        name, columns = ".".join(path), [row.name for row in table_rows(self.source)]
        spoken_for = {loose(leaf) for leaf in self.leaves}
        hint = closest(path[-1], [column for column in columns if loose(column) not in spoken_for]) or "COLUMN"
        self._complain(
            f"The receiver needs {self.prefix}{name} ({describe(type_)}), but {self.called} has no such column.\n"
            f'Its columns are {listed(columns)}. Add "mapping": {{"{name}": "{hint}"}} to the broker.'
        )

    def _complain(self, problem: str) -> None:
        self.result.problems.append(problem)
