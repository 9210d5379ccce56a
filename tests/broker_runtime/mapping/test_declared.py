from msgspec.structs import replace

from broker_runtime.api.types import ANY, Type
from broker_runtime.mapping import REST, source_table
from broker_runtime.mapping.declared import mapped_type

PRICE = Type("decimal", nullable=True, precision=10, scale=2)
ORDERS = replace(source_table({"id": Type("int", bits=32), "price": PRICE}), primary_key=("id",))


def columns_of(table):
    return {field.name: field.type for field in table.fields}


def test_a_renamed_column_keeps_its_type_and_its_place_in_the_key():
    table = mapped_type(ORDERS, ANY, {"number": "id"})
    assert columns_of(table) == {"number": Type("int", bits=32), "price": PRICE}
    assert table.primary_key == ("number",)


def test_a_column_that_is_converted_for_a_brick_has_the_bricks_type():
    table = mapped_type(ORDERS, source_table({"id": Type("str"), REST: ANY}), {})
    assert columns_of(table) == {"id": Type("str"), "price": PRICE}


def test_a_key_that_is_left_out_is_no_key():
    assert mapped_type(ORDERS, source_table({"price": Type("decimal")}), {}).primary_key == ()
