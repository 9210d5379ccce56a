"""The blueprints of Acumos, AI4EU Experiments and Eclipse Graphene, as far as Composer reads them."""

from typing import Any

from msgspec import Struct


class Signature(Struct):
    operation_name: str = ""
    operation: str = ""  # its name in the earliest blueprints

    @property
    def name(self) -> str:
        return self.operation_name or self.operation


class Target(Struct):
    operation_signature: Signature
    container_name: str = ""
    name: str = ""  # likewise

    @property
    def container(self) -> str:
        return self.container_name or self.name


class AcumosOperation(Struct):
    operation_signature: Signature
    connected_to: list[Target] | None = None


class InputField(Struct):
    name: str | None = None
    checked: str | None = None
    mapped_to_field: str | None = None


class MapInput(Struct):
    input_field: InputField


class BrokerMap(Struct):
    data_broker_type: str | None = None
    script: str | None = None
    target_system_url: str | None = None
    local_system_data_file_path: str | None = None
    first_row: str | None = None
    csv_file_field_separator: str | None = None
    database_name: str | None = None
    table_name: str | None = None
    user_id: str | None = None
    protobufFile: str | None = None
    map_inputs: list[MapInput] | None = None


class AcumosNode(Struct):
    container_name: str
    node_type: str | None = None
    image: str | None = None
    proto_uri: str | None = None
    operation_signature_list: list[AcumosOperation] | None = None
    depends_on: list[Target] | None = None  # in the earliest blueprints, the receivers of its one operation
    data_broker_map: BrokerMap | None = None
    splitter_map: dict[str, Any] | None = None
    data_map: dict[str, Any] | None = None

    def is_a(self, kind: str) -> bool:
        return kind.lower() in (self.node_type or "").lower()


class AcumosBlueprint(Struct):
    nodes: list[AcumosNode]
    name: str | None = None
    input_operation_signatures: list[Signature] | None = None
    probeIndicator: Any = None
