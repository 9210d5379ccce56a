"""The run and its last checkpoint. Each changes here only once the change is durable."""

import logging
from collections import Counter

from msgspec.structs import replace

from broker_runtime.data.blueprint import CONNECTOR, Blueprint
from broker_runtime.engine.connector.carrying import carried_on
from broker_runtime.engine.connector.forgetting import forgetting, without
from broker_runtime.engine.connector.origins import Origins, as_first_seen, origins_of, refuse_other_source, to_run_anew
from broker_runtime.engine.connector.records import Checkpoint, Run, Verdict
from broker_runtime.engine.connector.resumption import as_scaled, resumes, sharing_of, with_present_names
from broker_runtime.engine.connector.roster import Seat
from broker_runtime.engine.connector.unfinished import gathered
from broker_runtime.engine.connector.world import Launch, World
from broker_runtime.engine.keyed.manifest import Manifest
from broker_runtime.engine.wire.control import Snapshot, digest, layout_of
from broker_runtime.errors import RunError

VERDICT_LIFE = 60.0


class Ledger:
    def __init__(self, blueprint: Blueprint, launch: Launch, run: Run, checkpoint: Checkpoint, world: World) -> None:
        self.run = run
        checkpoint = with_present_names(checkpoint, blueprint)
        self.checkpoint = checkpoint if checkpoint.run_id == run.run_id else Checkpoint(run.run_id)
        self.endless = blueprint.endless and not launch.replay
        self.started = False
        self.overtaken = False  # an earlier launch's incremental run is being published, and there is newer data
        self.set_aside: Counter[str] = Counter(self.checkpoint.set_aside)
        self.forgiven: Counter[str] = Counter()  # what an endless run had set aside before this start
        self.anew: set[str] = set()  # the components that start over, until a checkpoint holds them
        self._origins: Origins = {}
        self._written, self._launch, self._world = blueprint, launch, world
        self._blueprint = as_scaled(blueprint, run, launch)

    @property
    def blueprint(self) -> Blueprint:
        """With the replicas that the run has now."""
        return self._blueprint

    @property
    def unpublished(self) -> bool:
        return self.checkpoint.publish and self.run.published != self.checkpoint.number

    def standing_verdict(self) -> Verdict | None:
        """The verdict of a connector that died on its way out. A bare `docker compose up` has no launch id."""
        verdict = self.run.verdict
        if verdict is None or self.run.launch != self._launch.id:
            return None
        unheard = not verdict.delivered and self._world.now() < verdict.at + VERDICT_LIFE
        return verdict if self._launch.id or unheard else None

    def choose_run(self, seats: dict[str, Seat]) -> None:
        """Go on with the stored run, or begin a new one. Raises RunError where neither will do."""
        if self._has_to_forget():
            self.run, self.checkpoint = forgetting(self._launch.forget, self.run, self.checkpoint, self._blueprint)
        for node in (node for node in self._blueprint.nodes if node.shares_fixed_data):
            if len({seats[member].fingerprint for member in node.members}) > 1:
                raise RunError(f"The data of {node.name} changed as its replicas shared it out. Start again.")
        fingerprint, origins = self._fingerprint(seats), origins_of(self._blueprint, seats)
        if not resumes(self.run, self.checkpoint, self._blueprint, self.endless, fingerprint, self._launch.id):
            self._begin_run(fingerprint, origins)
        elif not self.started:
            outdated = self.run.launch != self._launch.id and self.run.fingerprint != fingerprint
            self.overtaken = outdated and self.checkpoint.final and bool(self.run.incremental)
            origin = "last checkpoint" if self.checkpoint.number else "start"
            logging.info("Going on with the stored run, from its %s.", origin)
            if self.run.launch != self._launch.id:
                self.run = replace(self.run, crashes={})
            elif self.run.verdict is None:
                self.count_crash(CONNECTOR)
            if self.endless and self.run.verdict and not self.unpublished:
                self._forget_removed_letters()
            self.forgiven = Counter(self.checkpoint.set_aside if self.endless else {})
        self._compare_sources(origins)
        for member, manifest in self.checkpoint.keyed.items():
            self._world.check_parts(member, manifest)
        self.started = True

    def begin_generation(self) -> None:
        if self._has_to_forget() and self.checkpoint.number:
            self._world.save(self.checkpoint)
        run = replace(
            self.run, launch=self._launch.id, forgot=self._launch.forget, replicas=self._scaled(self._blueprint)
        )
        self._store(replace(run, generation=run.generation + 1, verdict=None))
        self.set_aside = Counter(self.checkpoint.set_aside)

    def rescale(self, blueprint: Blueprint) -> None:
        if self.started:
            self._store(replace(self.run, replicas=self._scaled(blueprint)))
        self._blueprint = blueprint

    def state_of(self, member: str) -> bytes:
        return (self.checkpoint.states if self.checkpoint.number else self.run.carried).get(member, b"")

    def keyed_state_of(self, member: str, moved: bool) -> list[Manifest]:
        """Its own manifest; or, where the keys have `moved`, those of all the replicas that its component had."""
        component, kept = member.partition(".")[0], self.checkpoint.keyed.items()
        if component in self.anew:
            return []
        return [it for owner, it in kept if (owner.partition(".")[0] == component if moved else owner == member)]

    def store_checkpoint(self, number: int, snapshots: dict[str, Snapshot], seats: dict[str, Seat]) -> None:
        final = all(snapshot.finished for snapshot in snapshots.values())
        checkpoint = Checkpoint(
            run_id=self.run.run_id,
            number=number,
            publish=final or self.endless,
            final=final,
            states={member: seat.state for member, seat in seats.items()},
            saved={member: snapshot.saved for member, snapshot in snapshots.items()},
            sharing=sharing_of(self._blueprint),
            set_aside=dict(self.set_aside),
            letters=self._world.letters.stage(),
            notes=[snapshot.note for snapshot in snapshots.values() if snapshot.note],
            origins=self._origins,
            unfinished=gathered(snapshots),
            keyed={member: snapshot.keyed for member, snapshot in snapshots.items() if snapshot.keyed},
            marks={member: snapshot.mark for member, snapshot in snapshots.items()},
        )
        self._world.save(checkpoint)
        before, self.checkpoint, self.anew = self.checkpoint, checkpoint, set()
        if self.run.crashes and checkpoint.states != before.states:
            self._store(replace(self.run, crashes={}))

    def note_published(self) -> None:
        """Stored with the next change, as publishing again does no harm."""
        self.run = replace(self.run, published=self.checkpoint.number)

    def count_crash(self, member: str) -> int:
        members = self._blueprint.housemates(member)
        crashes, restarts = (Counter(counts) + Counter(members) for counts in (self.run.crashes, self.run.restarts))
        self.run = replace(self.run, crashes=crashes, restarts=restarts)
        return crashes[member]

    def forgive_crashes(self, member: str) -> None:
        members = self._blueprint.housemates(member)
        self.run = replace(
            self.run, crashes={name: count for name, count in self.run.crashes.items() if name not in members}
        )

    def abandon(self) -> None:
        self._store(replace(self.run, resumable=False))

    def store_verdict(self, verdict: Verdict) -> None:
        if self.started:
            complete = self.checkpoint.final and not self.unpublished
            self._store(replace(self.run, verdict=verdict, resumable=self.run.resumable and not complete, crashes={}))

    def _begin_run(self, fingerprint: str, origins: Origins) -> None:
        run = Run(self._world.new_id(), fingerprint=fingerprint, endless=self.endless)
        if not self._launch.replay:
            run.incremental = self._blueprint.incremental
            forgotten = self._launch.forget if self._has_to_forget() else ()
            run.carried = without(forgotten, carried_on(self.run, self.checkpoint, self._blueprint))
            run.origins = origins
            for node in self._blueprint.nodes:
                if node.member(0) in run.carried:
                    refuse_other_source(node, self.run.origins.get(node.name, {}), origins[node.name])
        untold = self.checkpoint.set_aside if self.overtaken else {}
        self.run, self.checkpoint, self.overtaken = run, Checkpoint(run.run_id, set_aside=untold), False

    def _compare_sources(self, now: Origins) -> None:
        if self.started:
            now = as_first_seen(now, self._origins)
        if self.endless and self.checkpoint.number and self.started:
            for node in self._blueprint.nodes:
                refuse_other_source(node, self._origins[node.name], now[node.name])
        elif self.endless and self.checkpoint.number and not self.checkpoint.final:
            with_state = {member.partition(".")[0] for member, state in self.checkpoint.states.items() if state}
            self.anew = to_run_anew(self._blueprint, self.checkpoint.origins, now, with_state)
            for name in sorted(name for name in self.anew if not self._blueprint.inputs(name)):
                logging.info("Reading %s again.", name)
        self._origins = now

    def _has_to_forget(self) -> bool:
        """Once for a launch; and where launches have no id, once for as long as the same names are given."""
        return bool(self._launch.forget) and (self.run.launch, self.run.forgot) != (
            self._launch.id,
            self._launch.forget,
        )

    def _forget_removed_letters(self) -> None:
        """Those that were replayed or deleted while the run was stopped."""
        counts = self.checkpoint.set_aside.items()
        left = {name: min(count, self._world.letters.count(name)) for name, count in counts}
        self.checkpoint = replace(self.checkpoint, set_aside=left)

    def _fingerprint(self, seats: dict[str, Seat]) -> str:
        """Of all that could change a finite run's result. Members answer for their settings and their data."""
        nodes = [[n.code_digest, n.mapping, n.on_error, n.event_time, n.takes, n.gives] for n in self._blueprint.nodes]
        written = [(member, node.member(0)) for node in self._written.nodes for member in node.members]
        members = {member: seats.get(member, seats[first]).fingerprint for member, first in written}
        return digest([layout_of(self._written), nodes, members, self._world.letters.fingerprint])

    def _scaled(self, blueprint: Blueprint) -> dict[str, tuple[int, int]]:
        pairs = zip(self._written.nodes, blueprint.nodes, strict=True)
        return {it.name: (written.replicas, it.replicas) for written, it in pairs if written.replicas != it.replicas}

    def _store(self, run: Run) -> None:
        self._world.save(run)
        self.run = run
