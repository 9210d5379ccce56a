"""What inlets and bricks with inputs have in common: the instance, its state and its life cycle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.api.plugin import Rejected
from broker_runtime.engine.member.emitter import Emitter
from broker_runtime.engine.member.role import Assignment, Outlets, Role
from broker_runtime.engine.state.tracker import StateTracker, Unsaveable
from broker_runtime.engine.step.instance import Instance
from broker_runtime.engine.step.loading import load_brick
from broker_runtime.engine.step.results import hook_results
from broker_runtime.engine.step.shape import shape_of
from broker_runtime.engine.wire.control import Start
from broker_runtime.errors import RunError
from broker_runtime.system.logs import users_traceback
from broker_runtime.system.process import wind_down


class SavedBrick(msgspec.Struct, omit_defaults=True):
    state: bytes = b""
    modules: list[str] = []
    unsent: list[tuple[str, bytes]] = []  # emitted by the brick's own threads during the checkpoint
    last_sent: dict[str, bytes] = {}  # by an inlet that was stopped within `process`


@contextmanager
def failing_the_run(what: str) -> Iterator[None]:
    """Users' code that has no packet to set aside."""
    try:
        yield
    except RunError:
        raise
    except (Exception, SystemExit) as error:
        mend = '\nAdd its package to "requirements".' if isinstance(error, ModuleNotFoundError) else ""
        raise RunError(f"{what} raised:\n{users_traceback(error)}{mend}") from None


def takes_batches(assignment: Assignment) -> bool:
    assert assignment.entry
    with failing_the_run(f"importing {assignment.node.uses}"):
        return shape_of(load_brick(assignment.entry, assignment.app), inlet=False).batch


def instance_for(assignment: Assignment, emit: Callable[[Any, str], None]) -> Instance:
    assert assignment.entry
    node, placement = assignment.node, assignment.placement
    with failing_the_run(f"importing {node.uses}"):
        brick = load_brick(assignment.entry, assignment.app)
    with failing_the_run("setup"):
        instance = Instance(brick, assignment.blueprint, node, placement.settings_of(node), placement.replica, emit)
        instance.set_up()
    return instance


class HostedBrick(Role):
    EMITTER = Emitter

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        super().__init__(assignment, outlets)
        self.emitter = self.EMITTER(outlets, tuple(self.node.ports))
        self.instance = instance_for(assignment, self.emitter.emit)
        self.emitter.declared_ports += self.instance.shape.ports
        self.instance.adapter.set_aside = lambda packet, cause: self.letters.rejected([Rejected(packet, cause)])
        fixtures = {"adapter": self.instance.adapter}
        if host := self.instance.host:
            fixtures |= host.fixtures
            host.set_aside = lambda payload, cause, port: self.letters.rejected([Rejected(payload, cause)], port)
        self.tracker = StateTracker(self.instance.object, fixtures, assignment.app, self.instance.transient)
        self.last_sent: dict[str, bytes] = {}

    def fingerprint(self) -> str:
        settings = self.assignment.placement.settings_of(self.node)
        paths = [Path(settings[mount.setting]) for mount in self.node.mounts]
        files = [file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
        return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])

    def restore(self, saved: bytes, start: Start) -> None:
        if not saved:
            return
        brick = msgspec.msgpack.decode(saved, type=SavedBrick)
        # What `setup` emitted went out the first time.
        self.emitter.loose.clear()
        self.emitter.loose.extend(packet for packet in brick.unsent if packet[0] in self.outbox.ports)
        if brick.state:
            self.tracker.restore(brick.state, brick.modules)
            self.last_sent = brick.last_sent

    def snapshot(self, finished: bool) -> bytes:
        try:
            self.saved_names, state = self.tracker.save()
        except Unsaveable:
            if not finished:
                raise
            self.saved_names, state = self.tracker.changed(), b""
        unsent = list(self.emitter.loose)
        return msgspec.msgpack.encode(SavedBrick(state, self.tracker.modules(), unsent, self.last_sent))

    def note(self) -> bytes:
        return self.instance.host.note() if self.instance.host else b""

    def checkpointed(self, notes: list[bytes]) -> None:
        if self.instance.host:
            self.instance.host.checkpointed(notes)

    def finish(self) -> None:
        if not self.assignment.placement.replay:
            self.run_hook("finish")
        self.emitter.release_loose()

    def run_hook(self, name: str, *arguments: Any) -> None:
        self.emitter.calling, self.emitter.holding = True, False
        with failing_the_run(name):
            for value, port in hook_results(self.instance.call_hook(name, *arguments), self.instance.shape.batch):
                self.emitter.emit(value, port)
        self.emitter.calling = False

    def terminate(self) -> None:
        with failing_the_run("stop_processing"):
            self.instance.terminate()

    def close(self) -> None:
        with failing_the_run("teardown"):
            self.instance.call_hook("teardown")
            wind_down()
