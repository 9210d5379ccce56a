"""Whether what one component sends is what the next one wants."""

from collections.abc import Iterator

from broker_runtime.api.types import ANY, Type
from broker_runtime.system.wording import did_you_mean, listed

# Pairs of sent and wanted kinds that may convert with nothing lost.
_WIDENINGS = {("int", "float"), ("int", "decimal"), ("list", "array"), ("array", "list"), ("map", "record")}


def misfits(sent: Type, wanted: Type) -> list[str]:
    """One sentence for each field that does not fit. What only the data can tell is left to the run."""
    return list(_misfits(sent, wanted, wanted.name if wanted.kind == "record" and wanted.name else "the packet"))


def describe(type: Type) -> str:
    """The type as a Python programmer would write it."""
    if type.kind == "list":
        text = f"list[{describe(type.item or ANY)}]"
    elif type.kind == "map":
        text = f"dict[{describe(type.key or ANY)}, {describe(type.item or ANY)}]"
    elif type.kind == "enum" and not type.name:
        text = f"Literal[{', '.join(repr(value) for _, value in type.choices)}]"
    else:
        text = type.name or type.proto or type.kind
    return f"{text} | None" if type.nullable else text


def _misfits(sent: Type, wanted: Type, place: str) -> Iterator[str]:
    kinds = sent.kind, wanted.kind
    if "any" in kinds:
        return
    if sent.nullable and not wanted.nullable:
        yield f"{place} is {describe(wanted)}, but may be sent None. Declare it as {describe(wanted)} | None."
    match kinds:
        case "record", "record":
            yield from _fields(sent, wanted, place)
        case "record", "map":
            for field in sent.fields:
                yield from _misfits(field.type, wanted.item or ANY, f"{place}[{field.name!r}]")
        case ("list", "list") | ("map", "map"):
            yield from _contents(sent, wanted, place)
        case "enum", "enum":
            yield from _choices(sent, wanted, place)
        case _ if not _kinds_fit(sent, wanted):
            yield f"{place} is {describe(wanted)}, but is sent as {describe(sent)}."


def _contents(sent: Type, wanted: Type, place: str) -> Iterator[str]:
    yield from _misfits(sent.key or ANY, wanted.key or ANY, f"a key of {place}")
    yield from _misfits(sent.item or ANY, wanted.item or ANY, f"{place}[]")


def _choices(sent: Type, wanted: Type, place: str) -> Iterator[str]:
    if extra := [repr(value) for _, value in sent.choices if value not in enum_values(wanted)]:
        yield f"{place} is {describe(wanted)}, but may be sent {', '.join(extra)}. Add that to its choices."


def _fields(sent: Type, wanted: Type, place: str) -> Iterator[str]:
    given = {field.name: field.type for field in sent.fields}
    for field in wanted.fields:
        if field.name in given:
            yield from _misfits(given[field.name], field.type, f"{place}.{field.name}")
        elif field.required:
            hint = did_you_mean(field.name, given) or f"Its fields are {listed(given)}."
            needed = f"{place}.{field.name} ({describe(field.type)}) is needed"
            yield f"{needed}, but {sent.name or 'what is sent'} has no such field. {hint}"


def enum_values(type_: Type) -> dict[str | int, str | int]:
    """What a link takes for each member: its value, and in a .proto file's enum its name too."""
    values = {value: value for _, value in type_.choices}
    return values | {name: value for name, value in type_.choices if type_.proto}


def _kinds_fit(sent: Type, wanted: Type) -> bool:
    if wanted.kind == "enum":
        return sent.kind in {type(value).__name__ for value in enum_values(wanted)}
    kinds = {type(value).__name__ for _, value in sent.choices} if sent.kind == "enum" else {sent.kind}
    return all(kind == wanted.kind or (kind, wanted.kind) in _WIDENINGS for kind in kinds)
