"""What every broker and sink must do, as pytest classes. Derive a `Test...` class from one, and fill in the blanks."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar

import pytest

from broker_runtime.api.plugin import Broker, Chunk, Context, Plugin, Sink
from broker_runtime.api.types import Type
from broker_runtime.data.codec.packets import decode, encode
from broker_runtime.mapping import as_rows, source_table
from composer.spec.json_schema import schema_of

Records = list[dict[str, Any]]

TABLE = source_table({"id": Type("int"), "name": Type("str")}, "Item")
PATIENCE = 60


def records(start: int, stop: int) -> Records:
    return [{"id": number, "name": f'née "{number}", it\'s'} for number in range(start, stop)]


def expect(found: Any, wanted: Any, rule: str) -> None:
    assert found == wanted, f"{rule}\nwanted: {str(wanted)[:500]}\nfound:  {str(found)[:500]}"


def applies(condition: bool, to_what: str) -> None:
    if not condition:
        pytest.skip(f"this applies only to {to_what}")


class _Conformance:
    plugin: ClassVar[type[Plugin[Any]]]
    folder: Path  # empty, and new for each test

    @pytest.fixture(autouse=True)
    def _each_test(self, tmp_path: Path) -> Iterator[None]:
        self.folder, self.run_id = tmp_path, uuid.uuid4().hex
        with ExitStack() as self._open:
            yield

    def _make(self, settings: dict[str, Any], **context: Any) -> Any:
        context = {"run_id": self.run_id, "takes": TABLE, **context}
        plugin = self.plugin(self.plugin.SETTINGS.read(settings), Context("tested", **context))
        return self._open.enter_context(closing(plugin))

    def test_every_setting_is_described(self) -> None:
        schema = schema_of(self.plugin.SETTINGS)
        bare = [name for name, setting in schema["properties"].items() if "description" not in str(setting)]
        expect(bare, [], "Each setting needs a msgspec.Meta(description=...).")
        expect(set(self.plugin.PATHS) - set(schema["properties"]), set(), "PATHS must name settings.")


class SinkConformance(_Conformance):
    """A crash is played by closing the sink and making a new one with the last receipt."""

    plugin: ClassVar[type[Sink[Any]]]

    def settings(self) -> dict[str, Any]:
        """The same throughout a test, and naming a destination that is empty when the test begins."""
        raise NotImplementedError

    def published(self) -> Records:
        """What a reader of the destination sees now, in order, as {"id": int, "name": str}."""
        raise NotImplementedError

    def test_what_was_written_is_published_in_order(self) -> None:
        sink = self._start()
        expect(sink.write(records(0, 3)) + sink.write([]) + sink.write(records(3, 50)), [], "Good packets are taken.")
        self._publish(sink)
        expect(self.published(), records(0, 50), "All packets are published, in order.")

    def test_columns_give_the_same_rows(self) -> None:
        sink = self._start()
        sink.write(records(0, 1))
        if sink.write_columns({name: [row[name] for row in records(1, 9)] for name in ("id", "name")}) is None:
            sink.write(records(1, 9))
        self._publish(sink)
        expect(self.published(), records(0, 9), "write_columns stores all of the rows, or none and returns None.")

    def test_a_packet_that_cannot_be_stored_is_returned_alone(self) -> None:
        sink, bad = self._start(), {"id": 2, "name": object()}
        rejected = sink.write([*records(0, 2), bad, *records(2, 4)])
        self._publish(sink)
        expect([(each.payload, bool(each.cause)) for each in rejected], [(bad, True)], "It is returned with a cause.")
        expect(self.published(), records(0, 4), "Its neighbours are stored.")

    def test_nothing_is_visible_before_it_is_published(self) -> None:
        sink = self._start()
        sink.write(records(0, 5))
        sink.stage()
        sink.close()
        wanted = [] if self.plugin.STAGES else records(0, 5)
        expect(self.published(), wanted, "Staged packets are hidden; with STAGES = False, they are delivered.")

    @pytest.mark.parametrize("endless", [False, True])
    def test_a_crash_at_any_step_changes_nothing(self, endless: bool) -> None:
        applies(self.plugin.ADDS or not endless, "a sink that can add")
        sink = self._start(endless=endless)
        sink.write(records(0, 2))
        sink.stage()  # this checkpoint never becomes durable
        sink = self._restart(sink, None, endless)
        sink.write(records(0, 4))
        receipt = decode(encode(sink.stage()))
        sink.write(records(4, 5))
        sink.stage()  # nor does this one
        sink.write(records(5, 6))
        sink = self._restart(sink, receipt, endless, publish=endless)
        sink.write(records(4, 9))
        receipt = decode(encode(sink.stage()))
        for _ in range(2):  # before publishing, and after it
            sink = self._restart(sink, receipt, endless, publish=True)
        sink.publish(receipt)
        found = self.published()
        if not self.plugin.STAGES:
            found = list({row["id"]: row for row in found}.values())
        expect(found, records(0, 9), "No packet is lost, and a sink that stages doubles none.")

    def test_an_endless_run_publishes_each_checkpoint_and_no_more(self) -> None:
        applies(self.plugin.ADDS and self.plugin.STAGES, "a sink that can add, and stages")
        sink = self._start(endless=True)
        self._publish(sink)
        sink.write(records(0, 3))
        receipt = sink.stage()
        sink.write(records(3, 5))
        sink.publish(receipt)
        expect(self.published(), records(0, 3), "What was written after the receipt stays hidden.")
        sink.write(records(5, 6))
        self._publish(sink)
        self._publish(sink)
        expect(self.published(), records(0, 6), "Each checkpoint adds its own packets.")

    def test_a_replay_adds_to_what_is_published(self) -> None:
        applies(self.plugin.ADDS, "a sink that can add")
        for run, (start, stop) in enumerate([(0, 3), (3, 5)]):
            sink = self._start(run_id=f"{self.run_id}-{run}", adding=bool(run))
            sink.write(records(start, stop))
            self._publish(sink)
            sink.close()
        expect(self.published(), records(0, 5), "With context.adding, nothing is replaced.")

    def test_an_abandoned_run_leaves_no_trace_in_the_next(self) -> None:
        applies(self.plugin.STAGES, "a sink that stages")
        abandoned = self._start(run_id="abandoned")
        abandoned.write(records(7, 9))
        abandoned.stage()
        abandoned.close()
        sink = self._start()
        sink.write(records(0, 2))
        self._publish(sink)
        expect(self.published(), records(0, 2), "What another run staged is never published.")

    def _start(self, receipt: Any = None, **context: Any) -> Sink[Any]:
        sink: Sink[Any] = self._make(self.settings(), **context)
        sink.recover(receipt)
        return sink

    def _restart(self, sink: Sink[Any], receipt: Any, endless: bool, publish: bool = False) -> Sink[Any]:
        sink.close()
        sink = self._start(receipt, endless=endless)
        if publish:
            sink.publish(receipt)
        return sink

    def _publish(self, sink: Sink[Any]) -> None:
        sink.publish(decode(encode(sink.stage())))


class BrokerConformance(_Conformance):
    plugin: ClassVar[type[Broker[Any]]]
    count = 300  # enough for several chunks makes the test of positions sharper

    def source(self, rows: Records) -> dict[str, Any]:
        """Make a source that holds these rows in this order, and return the settings that read it."""
        raise NotImplementedError

    def test_records_come_in_order_and_in_the_receivers_types(self) -> None:
        chunks = self._read(self.source(records(0, self.count)), self.count)
        expect(_packets(chunks), records(0, self.count), "Records have the shape of context.takes.")

    def test_the_mapping_is_followed(self) -> None:
        target = source_table({"number": Type("str")}, "Other")
        chunks = self._read(self.source(records(0, 3)), 3, takes=target, mapping={"number": "id"})
        expect(_packets(chunks), [{"number": str(number)} for number in range(3)], "Use Mapper to convert.")

    def test_a_record_that_does_not_fit_is_set_aside_with_its_place(self) -> None:
        rows = [{"id": number, "name": name} for number, name in enumerate(["5", "five", "6"])]
        chunks = self._read(self.source(rows), 3, takes=source_table({"name": Type("int")}, "Other"))
        expect(_packets(chunks), [{"name": 5}, {"name": 6}], "Its neighbours pass.")
        expect([bool(each.where and each.cause) for chunk in chunks for each in chunk.rejected], [True], "It is named.")

    def test_reading_goes_on_from_each_position(self) -> None:
        settings = self.source(records(0, self.count))
        applies(self.plugin.REPLAYS or not self._is_live(settings), "a source that can be read again")
        chunks = self._read(settings, self.count)
        if self._is_live(settings):
            expect([chunk for chunk in chunks if chunk.position is None], [], "Every chunk has a position.")
        named = [index for index, chunk in enumerate(chunks) if chunk.position is not None]
        applies(bool(named), "a broker that gives positions")
        for index in sorted({*named[:2], *named[len(named) // 2 :][:1], *named[-1:]}):
            rest = _packets(chunks[index + 1 :])
            resumed = self._read(settings, len(rest), decode(encode(chunks[index].position)))
            expect(_packets(resumed), rest, "From a position come exactly the records after it.")

    def test_a_live_source_yields_while_it_is_idle(self) -> None:
        settings = self.source(records(0, 1))
        applies(self._is_live(settings), "a live source")
        chunks = self._read(settings, 1, idle_chunks=2)
        expect(_packets(chunks), records(0, 1), "Nothing comes twice.")

    def _is_live(self, settings: dict[str, Any]) -> bool:
        return self.plugin.is_live(self.plugin.SETTINGS.read(settings))

    def _read(
        self, settings: dict[str, Any], count: int, position: Any = None, idle_chunks: int = 1, **context: Any
    ) -> list[Chunk]:
        """To the end; or, from a live source, `count` records and some chunks more."""
        live, chunks, deadline = self._is_live(settings), [], time.monotonic() + PATIENCE
        with closing(self._make(settings, endless=live, **context)) as broker:
            for chunk in broker.read(position):
                chunks.append(chunk)
                idle_chunks -= count <= 0
                count -= len(as_rows(chunk.packets)) + len(chunk.rejected)
                if live and (idle_chunks <= 0 or time.monotonic() > deadline):
                    break
        return chunks


def _packets(chunks: list[Chunk]) -> list[Any]:
    return [packet for chunk in chunks for packet in as_rows(chunk.packets)]
