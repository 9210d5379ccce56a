"""Makes an operator a brick.

Output n has two ports: `messages<n>` carries whole messages and watermarks to operators, and `data<n>` carries the
data alone to bricks and sinks. Input n is the port `in<n>`.
"""

import inspect
import math
import threading
import uuid
from collections.abc import Callable
from types import CellType
from typing import Any

from broker_runtime.builtin.bricks.fields import read_time
from broker_runtime.data.graph import time_fields
from broker_runtime.data.times import seconds_of
from broker_runtime.engine.step.host import Host, Surroundings, hosted_shape
from broker_runtime.engine.step.shape import Shape
from broker_runtime.errors import RunError
from broker_runtime.foreign.erdos.inbox import Inbox
from broker_runtime.foreign.erdos.message import Message, StreamClosed, WatermarkMessage, pack, top, unpack
from broker_runtime.foreign.erdos.operator import Operator
from broker_runtime.foreign.erdos.profiling import Trace
from broker_runtime.foreign.erdos.streams import InputStream, WriteStream, add_watermark_callback
from broker_runtime.foreign.erdos.timestamp import Timestamp
from broker_runtime.system.logs import users_traceback

MESSAGES, DATA, INPUT = "messages", "data", "in"


class Stopped(BaseException):
    """Ends the `run` of a source when the flow is stopped."""


class OperatorHost(Host):
    """`brick` is a class that `shipping.unpack` made, with the `Recipe` of the operator."""

    DIALECT = "erdos"

    def __init__(self, brick: Any, around: Surroundings) -> None:
        self.recipe = recipe = brick.RECIPE
        self.adapter, blueprint, name = around.adapter, around.blueprint, around.node.name
        inputs = {it.target_port: it for it in blueprint.inputs(name)}
        self._is_source = not inputs
        self._connected = {it.source_port for it in blueprint.outputs(name)}
        # By input that bricks or brokers feed, the field that carries time; "" where there is none.
        self._plain = {
            index: min(time_fields(blueprint, inputs[f"{INPUT}{index}"].source), default="") for index in recipe.plain
        }
        self._failure: BaseException | None = None

        self.object = operator = recipe.operator.__new__(recipe.operator)
        operator._id, operator._config = uuid.uuid5(uuid.NAMESPACE_URL, f"{blueprint.name}/{name}"), recipe.config
        operator._trace, operator._adapter = Trace(recipe.config.profile_file_name), self.adapter
        if self._is_source and not hasattr(operator, "adapter"):
            operator.adapter = self.adapter  # for its `checkpoint`
        self.inbox = Inbox(operator, recipe.reads, self._set_aside)
        names = _stream_names(recipe.operator, recipe.reads + recipe.writes)
        self._reads = [InputStream(names[index], self.inbox, index) for index in range(recipe.reads)]
        self._writes = [WriteStream(names[recipe.reads + n], self._sender(n)) for n in range(recipe.writes)]
        own = {"host": self, "trace": operator._trace, "config": recipe.config}
        self.fixtures = own | brick.DEFINITIONS | {f"stream {n}": it for n, it in enumerate(self._reads + self._writes)}

    @staticmethod
    def shape(brick: Any, inlet: bool) -> Shape:
        return hosted_shape(ports=[f"{kind}{n}" for n in range(brick.RECIPE.writes) for kind in (MESSAGES, DATA)])

    def setup(self) -> None:
        recipe, inbox = self.recipe, self.inbox
        self.object.__init__(*self._reads, *self._writes, *recipe.arguments, **recipe.keywords)
        if recipe.config.flow_watermarks:
            add_watermark_callback(self._reads, self._writes, _pass_on)
        registered = [it for each in inbox.on_message + inbox.on_watermark for it in each]
        callbacks = [callback for callback, _ in registered + [it for _, it in inbox.on_low_watermark]]
        self.cells = [cell for it in callbacks if inspect.isfunction(it) for cell in it.__closure__ or ()]
        self.object._captured = _Captured(self)

    def start(self, wake: Callable[[], None]) -> None:
        """For an operator with inputs, once its state is back."""

        def run_and_wake() -> None:
            try:
                self._run()
            except BaseException as error:
                self._failure = error
            self.inbox.run_returned()
            wake()

        if type(self.object).run is Operator.run:
            self.inbox.run_returned()
        elif not self.inbox.progress.ran:
            threading.Thread(target=run_and_wake, name="run", daemon=True).start()

    def process(self, packet: Any, port: str) -> None:
        if self._is_source:
            return self._produce()
        self.inbox.take(*self.received(packet, port))
        if len(self.inbox.progress.closed) == len(self._reads) and self.inbox.progress.ran:
            self.finish()  # a sender that has closed its stream may itself go on
        return None

    def received(self, packet: Any, port: str) -> tuple[int, Message]:
        index = int(port.removeprefix(INPUT))
        if index not in self._plain:
            return index, unpack(packet)
        field = self._plain[index]
        stamp = _milliseconds(read_time(packet, field)[0]) if field else self.inbox.progress.arrived
        return index, Message(Timestamp(coordinates=[stamp]), packet)

    def on_watermark(self, time: Any) -> None:
        # Ours covers what is before it, and that of ERDOS its own timestamp too.
        if not self.inbox.ended and (stamp := _milliseconds(seconds_of(time)[0]) - 1) >= 0:
            for index in (index for index, field in self._plain.items() if field):
                self.inbox.take(index, WatermarkMessage(Timestamp(coordinates=[stamp])))

    def catch_up(self) -> bool:
        if self._failure:
            raise RunError(f"run raised:\n{users_traceback(self._failure)}")
        return self.inbox.catch_up()

    def end_inputs(self) -> None:
        if not self.inbox.ended:
            for index in self._plain:
                self.inbox.keep(index, top())
            self.inbox.end()

    def finish(self) -> None:
        if self._reads and not self.inbox.progress.destroyed:
            self.inbox.progress.destroyed = True
            self.object.destroy()

    def _produce(self) -> None:
        try:
            self._run()
        except Stopped:
            return
        # As Python itself would, wait for the threads that it has started; they may send too.
        for thread in threading.enumerate():
            own = not (thread.daemon or thread is threading.current_thread() or "ThreadPoolExecutor" in thread.name)
            while own and thread.is_alive() and not self.adapter.terminated:
                thread.join(0.1)

    def _run(self) -> None:
        try:
            self.object.run()
        except StreamClosed:
            if not any(stream.is_closed() for stream in self._reads):
                raise  # it was a write stream, and not the end of a loop that reads

    def _sender(self, number: int) -> Callable[[Message], None]:
        adapter, whole, data = self.adapter, f"{MESSAGES}{number}", f"{DATA}{number}"
        to_operators, to_bricks = whole in self._connected, data in self._connected

        def send(message: Message) -> None:
            if adapter.terminated and self._is_source and threading.current_thread() is threading.main_thread():
                raise Stopped
            if to_operators:
                adapter.emit_new_packet(pack(message), whole)
            if to_bricks and not isinstance(message, WatermarkMessage):
                adapter.emit_new_packet(message.data, data)

        return send

    def _set_aside(self, message: Message, error: Exception) -> None:
        what = {"watermark": True} if isinstance(message, WatermarkMessage) else {"data": message.data}
        self.adapter.set_aside({"timestamp": message.timestamp.coordinates, **what}, users_traceback(error))


class _Captured:
    """Variables of `__init__` that callbacks close over are state too. Loading this puts them back."""

    def __init__(self, host: OperatorHost, values: dict[int, Any] | None = None) -> None:
        self._host = host
        for number, value in (values or {}).items():
            host.cells[number].cell_contents = value

    def __reduce__(self) -> Any:
        filled = {n: cell.cell_contents for n, cell in enumerate(self._host.cells) if cell != CellType()}
        return _Captured, (self._host, {n: value for n, value in filled.items() if not inspect.isroutine(value)})


def _pass_on(timestamp: Timestamp, *streams: WriteStream) -> None:
    for stream in streams:
        if timestamp.rank >= stream.low and not stream.is_closed():
            stream.send(WatermarkMessage(timestamp))


def _milliseconds(seconds: float) -> int:
    return math.floor(round(seconds * 1000, 3))


def _stream_names(operator: type[Operator], count: int) -> list[str]:
    named = inspect.getfullargspec(operator.__init__).args[1:]
    return [named[index] if index < len(named) else f"stream{index}" for index in range(count)]
