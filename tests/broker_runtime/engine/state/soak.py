"""`python -m tests.broker_runtime.engine.state.soak FIRST COUNT`: runs those programs with and without kills and stops.

Each life of a brick imports it afresh and drives a `Step`, in a forked process if it has threads. Prints the count
of each outcome as JSON.
"""

import faulthandler
import gc
import json
import os
import pickle
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from random import Random
from random import seed as seed_random

import numpy

from broker_runtime.data.blueprint import OnError
from broker_runtime.engine.state.errors import Unsaveable
from broker_runtime.engine.step.brick_state import CannotUndo
from broker_runtime.errors import RunError
from tests.broker_runtime.engine.state.lives import Life
from tests.broker_runtime.engine.state.programs import COMMON, program

PACKETS = 16
PATIENCE = 100  # seconds
RETRYING = {"on_error": OnError(retries=1, backoff=0)}


def events_of(work):
    reseed_module_generators()
    events = []
    try:
        events.extend(work())
    except CannotUndo as error:
        events.append(("guard", list(error.names)))
    except RunError as error:
        events.append(("refused", str(error)))
    except Exception:
        events.append(("broken", traceback.format_exc()))
    return events


def reseed_module_generators():
    seed_random()
    numpy.random.seed()


def lived(files, work):
    """What `work` yields. Only a process that ends takes a program's threads with it."""
    if "Thread" not in files["own"]:
        return events_of(work)
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        events = events_of(work)
        with os.fdopen(writing, "wb") as pipe:
            pickle.dump(events, pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        told = pipe.read()
    os.waitpid(pid, 0)
    return pickle.loads(told) if told else [("broken", "it hung")]


def one_life(folder, files, saved, guarded, plan):
    """`plan` has the packets between checkpoints, and what ends the life."""
    life = Life(folder, files, saved, node=RETRYING, guarded=guarded)
    parts, ending = plan
    results = []
    for number, packets in enumerate(parts, start=1):
        results += life.feed(*packets)
        assert not life.output.letters, life.output.letters[0].traceback
        if number < len(parts) or ending == "stop":
            try:
                yield "checkpoint", (life.save(), results)
                results = []
            except Unsaveable:
                yield "unsaveable", None
    if ending == "end":
        yield "end", results + life.finish()


def disturbed(folder, files, random):
    """The outcome, and what was published."""
    published, saved, guarded, outcome = [], None, [], "resumed"
    endings = [*random.choices(["kill", "stop"], k=3), *["end"] * 9]
    for ending in endings:
        rest = list(range(len(published) + 1, PACKETS + 1))
        cuts = sorted(random.sample(range(1, 6), 2)) + [len(rest)] * (ending == "end")
        parts = [part for start, stop in zip([0, *cuts], cuts, strict=False) if (part := rest[start:stop])]
        for event, body in lived(files, lambda: one_life(folder, files, saved, guarded, (parts, ending))):  # noqa: B023
            match event:
                case "checkpoint":
                    saved, published = body[0], published + body[1]
                case "unsaveable":
                    outcome = "started over"
                case "guard":
                    guarded = body
                case "end":
                    return outcome, published + body
                case _:
                    return event, body
    return "broken", "it never ended"


def differences(made, got, expected):
    pairs = (
        zip(made.shown, one["state"], other["state"], strict=True) for one, other in zip(got, expected, strict=False)
    )
    shown = {shown for pieces in pairs for shown, one, other in pieces if one != other}
    return shown | {made.drawn[0] for it in got if it["drawn"] != got[0]["drawn"]}


def outcome_of(seed):
    made, random = program(seed), Random(f"fate {seed}")
    failing = random.sample(range(1, PACKETS), 2) if random.random() < 0.3 and not made.draws_in_calls else ()
    folder, whole = Path.cwd(), ([range(1, PACKETS + 1)], "end")
    for marker in folder.glob("failed-*"):
        marker.unlink()
    ((event, expected),) = lived(made.files(), lambda: one_life(folder, made.files(), None, (), whole))
    outcome, got = disturbed(folder, made.files(failing), random) if event == "end" else ("broken", expected)
    if outcome in ("resumed", "started over"):
        same_state = [(it["n"], it["state"]) for it in got] == [(it["n"], it["state"]) for it in expected]
        outcome = outcome if same_state and all(it["drawn"] == got[0]["drawn"] for it in got) else "wrong"
    if outcome in ("wrong", "broken") or (made.picklable and outcome != "resumed"):
        print(f"{seed}: {outcome}", got if isinstance(got, str) else differences(made, got, expected), file=sys.stderr)
    return f"{'picklable' if made.picklable else 'unpicklable'}: {outcome}"


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    exec(COMMON, {})  # so that each import is made once
    first, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as workplace:
        os.chdir(workplace)
        gc.freeze()
        print(json.dumps(Counter(map(outcome_of, range(first, first + count)))))
