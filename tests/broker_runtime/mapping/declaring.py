"""Types written briefly: record(id="int", note="str?")."""

from broker_runtime.api.types import Field, Type


def of(spec):
    return spec if isinstance(spec, Type) else Type(spec.rstrip("?"), nullable=spec.endswith("?"))


def record(name="Day", /, optional=(), **fields):
    members = (Field(key, of(spec), tag, key not in optional) for tag, (key, spec) in enumerate(fields.items(), 1))
    return Type("record", name=name, fields=tuple(members))


def list_of(spec):
    return Type("list", item=of(spec))
