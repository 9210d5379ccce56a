"""What a member asks of the brick, broker or sink that it hosts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from broker_runtime.api.plugin import Context, Outage, Plugin
from broker_runtime.api.types import Type
from broker_runtime.data.blueprint import Blueprint, Node
from broker_runtime.data.codec.loads import Load
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.member.group import Group
from broker_runtime.engine.member.letters import Letters
from broker_runtime.engine.placement import Placement
from broker_runtime.engine.plugins import load_plugin
from broker_runtime.engine.step.failure import failing_the_run
from broker_runtime.engine.step.output import Output
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.step import Step
from broker_runtime.engine.wire.control import Beat, Origin, Reporter, Start
from broker_runtime.engine.wire.outbox import Outbox
from broker_runtime.engine.wire.pace import Pace
from broker_runtime.errors import RunError


@dataclass(frozen=True)
class Assignment:
    """One replica of one component."""

    blueprint: Blueprint
    node: Node
    placement: Placement
    app: Path
    load_brick: Callable[[], Any] | None = None  # None for a broker, a sink or a service
    descriptors: bytes = b""  # of its typed RPC
    group: Group | None = None  # where it shares its process

    @property
    def member(self) -> str:
        return self.node.member(self.placement.replica)

    def scaled(self, replicas: Mapping[str, int]) -> "Assignment":
        node = self.node.scaled(replicas.get(self.node.name, self.node.replicas))
        return replace(self, blueprint=self.blueprint.scaled(replicas), node=node)

    def step(self, output: Output, **parts: Any) -> Step:
        """`parts` are those of its Setting that only a run has."""
        assert self.load_brick
        with failing_the_run(f"importing {self.node.uses}"):
            brick = self.load_brick()
        options = self.placement.settings_of(self.node)
        for setting in (mount.setting for mount in self.node.mounts if mount.writable):
            Path(options[setting]).mkdir(parents=True, exist_ok=True)
        return Step(brick, Setting(self.blueprint, self.node, options, self.placement.replica, **parts), output)

    def plugin(self, run_id: str = "", published: bool = False) -> Any:
        kind = load_plugin("broker" if self.node.kind == "broker" else "sink", self.node.uses)
        try:
            settings = kind.SETTINGS.read(self.placement.settings_of(self.node))
        except msgspec.ValidationError as error:
            raise RunError(f"A setting does not fit once its variables are filled in: {error}.") from None
        alike = (node for node in self.blueprint.nodes if (node.kind, node.uses) == (self.node.kind, self.node.uses))
        context = Context(
            component=self.node.name,
            takes=self.node.gives if self.node.kind == "broker" else self.node.takes,
            mapping=self.node.mapping,
            form=self.node.form,
            alike={node.name: node.settings for node in alike},
            run_id=run_id,
            endless=self.blueprint.endless and not self.placement.replay,
            adding=self.placement.replay,
            published=published,
            replica=self.placement.replica,
            replicas=self.node.replicas,
            by_reference=self.node.by_reference,
        )
        plugin: Plugin[Any] = kind(settings, context)
        return plugin


@dataclass(frozen=True)
class Outlets:
    outbox: Outbox
    letters: Letters
    output: Output  # to both of those, for a step
    reporter: Reporter
    now: Callable[[], float]


class Declined(Exception):
    """A source cannot name its position just now."""


class Role(ABC):
    """Making one sets it up. That, and all that runs users' code, happens on the main thread."""

    saved_names: list[str] = []
    remade = ""  # names the objects that its last snapshot has left out, though they may hold data
    manifest: Manifest | None = None  # of the keyed state in its last snapshot

    def __init__(self, assignment: Assignment, outlets: Outlets) -> None:
        self.assignment = assignment
        self.node = assignment.node
        self.outbox = outlets.outbox
        self.letters = outlets.letters
        self.output = outlets.output

    @property
    def cache_hits(self) -> int:
        """Since this process began."""
        return 0

    @property
    def may_stay(self) -> bool:
        """Whether it can go on as it is when its own component gets another number of replicas."""
        return False

    def rescale(self, replicas: Mapping[str, int]) -> None:
        """The run's components have so many from now on."""
        self.assignment = self.assignment.scaled(replicas)
        self.node = self.assignment.node

    def inherit(self, saved: bytes) -> None:  # noqa: B027
        """From a replica that is gone."""

    def fingerprint(self) -> str:
        return ""

    def origin(self) -> Origin:
        return {}

    @abstractmethod
    def restore(self, saved: bytes, start: Start) -> None:
        """`saved` is empty at the start of a run."""

    @abstractmethod
    def snapshot(self, finished: bool) -> bytes: ...

    def note_set_aside(self, components: list[str]) -> None:  # noqa: B027
        """These have set packets aside in this run. Called before `snapshot`."""

    def note(self) -> bytes:
        """What every member should learn from the checkpoint. Called just before `snapshot`."""
        return b""

    def checkpointed(self, notes: list[bytes]) -> None:  # noqa: B027
        """The checkpoint of the last snapshot, or of the restored state, is durable and holds these notes."""

    def commit(self, publish: bool) -> None:  # noqa: B027
        """The last snapshot is durable."""

    def finish(self) -> None:  # noqa: B027
        pass

    def terminate(self) -> None:  # noqa: B027
        """The run is being stopped. Called on another thread."""

    @abstractmethod
    def close(self) -> None: ...

    def is_due(self) -> bool:
        """Whether it wants a checkpoint, though nothing has changed. Called on another thread."""
        return False

    def describe(self, beat: Beat) -> None:  # noqa: B027
        """Add its own figures. Called on another thread."""

    def staged_at(self) -> str:
        return ""

    def outage(self) -> Outage | None:
        """Of the server that it waits for. Called on another thread."""
        return None


class Source(Role):
    """Runs `produce` on the main thread, while another takes the snapshots."""

    outlives_generations = False
    successor = ""  # the address of the new version that has taken its place, by the time that it is closed
    done: float | None = None  # the share of its data that it has sent, if it knows

    @property
    @abstractmethod
    def can_checkpoint(self) -> bool: ...

    @property
    def urgent(self) -> bool:
        """Someone waits for the next checkpoint. `Output.wake` has the connector told at once."""
        return False

    @property
    def withheld(self) -> int:
        """Packets that it has taken in and keeps back, which no snapshot holds."""
        return 0

    @abstractmethod
    def produce(self) -> bool:
        """Returns whether the stream ended, as against being stopped."""

    def replay(self) -> bool:
        """In place of `produce`, when dead letters are fed in again."""
        return True

    def progress(self) -> object:
        """Changes when there is something new to checkpoint, besides packets."""
        return None

    def learn_who_keeps_state(self, components: list[str]) -> None:
        """Comes before `checkpointed`."""

    def rejoin(self, start: Start) -> None:
        """It goes on in its process, after a crash or a move."""

    def unsettled(self) -> list[tuple[str, Load]]:
        """Where it is exempt from checkpoints: what must be sent again after a crash, by port."""
        return []

    def messages_done(self) -> dict[str, int]:
        """The other end of `Output.messages_sent`."""
        return {}

    def make_way(self) -> None:
        """The coming pause is for a move."""

    def departing(self, load: Load, timely: list[tuple[str, Load]]) -> list[tuple[str, Load]]:
        """What leaves by which port. `timely` is how event time has sorted a `load` that the source has sent."""
        return timely

    def pause(self, stopping: bool) -> None:
        self.outbox.pause(patience=0)


class Consumer(Role):
    pace: Pace
    lag = 0.0  # seconds by which the times of its results may trail its watermark
    any_thread = False  # it does not mind which thread calls it, and no other need stand in for that

    @abstractmethod
    def consume(self, parcel: Parcel) -> None:
        """A role with a step only accepts the packets here, and works on them in `advance`."""

    @property
    def is_careful(self) -> bool:
        """It looks for a packet that kills, and may hold a call back until no other is under way."""
        return False

    def work_at_once(self, parcel: Parcel) -> None:
        """`consume` and `advance`, on a sender's thread, while nothing is unfinished."""
        self.consume(parcel)

    @property
    def accepted(self) -> int:
        return 0

    @property
    def passed(self) -> int:
        """So many of the first accepted packets have had their results sent."""
        return 0

    @property
    def unfinished(self) -> int:
        return 0

    @property
    def has_room(self) -> bool:
        return True

    @property
    def occupancy(self) -> float:
        """The share of what it could do at once that is under way."""
        return 0.0 if self.has_room else 1.0

    def advance(self, closing: bool) -> None:
        """Do what can be done now. Where the input is `closing`, nothing is gained by waiting for more."""

    def wait_time(self, closing: bool) -> float:
        """Until `advance` has something to do, unless the role wakes its member first."""
        return math.inf

    def expect(self, declared: Type | None) -> None:
        """The type that the sender of the next parcels has declared, if it has."""

    def progress(self) -> int:
        """Changes with each packet of a parcel. Called on another thread."""
        return 0

    def release(self) -> bool:
        """Send what other threads have emitted, and return whether there was any."""
        return False

    def start(self) -> None:
        """The state is back, and packets may be sent."""

    def park(self, parcel: Parcel) -> bool:
        """Keep as state what comes round a loop during a checkpoint, if the loop may never drain."""
        return False

    def may_finish(self) -> bool:
        """Asked once every input has ended, and then again until the answer is yes."""
        return True

    def tick(self) -> None:
        pass

    def watermark(self, time: Any) -> None:
        pass

    def expire(self, watermark: float) -> None:
        """After each `watermark` but the last, in seconds."""
