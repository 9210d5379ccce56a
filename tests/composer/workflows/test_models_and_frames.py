def test_pydantic_attrs_and_polars_between_a_file_and_a_sink(project):
    project.write("parts.csv", "id,Part Name,bin\n1,bolt,7\n2,nut,8\n")
    project.write(
        "steps.py",
        """
        from __future__ import annotations
        from typing import TYPE_CHECKING
        import attrs, pydantic

        if TYPE_CHECKING:
            from collections.abc import Iterator
            import polars

        class Row(pydantic.BaseModel, extra="allow"):
            id: int
            name: str = pydantic.Field(alias="Part Name")

        class Style(pydantic.BaseModel):
            times: int

        @attrs.define
        class Part:
            id: int
            name: str

        def read(row: Row, style: Style) -> Iterator[Part]:
            yield Part(row.id + row.bin, row.name * style.times)

        def shout(part: Part) -> Part:
            return attrs.evolve(part, name=part.name.upper())

        def process_batch(batch: polars.DataFrame) -> polars.DataFrame:
            return batch.with_columns(batch["id"] * 10)
        """,
    )
    components = {name: {"brick": f"steps.py:{name}", "requirements": "active"} for name in ("read", "shout")}
    components["read"]["options"] = {"style": {"times": "${TIMES}"}}
    components["table"] = {"brick": "steps.py", "requirements": "active"}
    components |= {"parts": {"broker": "csv", "path": "parts.csv"}, "out": {"sink": "jsonl", "path": "out.jsonl"}}
    project.solution(components, ["parts -> read -> shout -> table -> out"])

    project.compose("run", "solution.json", env={"TIMES": "2", "VIRTUAL_ENV": "", "CONDA_PREFIX": ""})

    assert project.jsonl("out.jsonl") == [{"id": 80, "name": "BOLTBOLT"}, {"id": 100, "name": "NUTNUT"}]
