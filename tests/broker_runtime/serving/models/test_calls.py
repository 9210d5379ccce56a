import itertools

import pytest

from tests.broker_runtime.foreign.support import lines, running
from tests.broker_runtime.serving.models.estate import CSV, HOUSES, out, serving

PRICES = [{"id": n, "price": 10.0 * n} for n in HOUSES]
EXPECTED = {
    "predict": PRICES,
    "range": [{"id": n, "price": float(price)} for n in HOUSES for price in range(n % 3)],
    "total": [{"id": 0, "price": float(sum(HOUSES))}],
    "running": [{"id": n, "price": float(total)} for n, total in enumerate(itertools.accumulate(HOUSES))],
    "all": [{"id": n, "area": float(n)} for n in HOUSES],
    "next": [{"id": n, "area": float(n)} for n in HOUSES],
}


def one_call(project, model, rpc, expect=0, **keys):
    source = {} if rpc in ("all", "next") else {"houses": CSV}
    components = {**source, "model": {**model, "rpc": rpc, **keys}, "out": out(rpc)}
    project.solution(components, [" -> ".join(components)])
    return project.compose("run", "solution.json", expect=expect)


@pytest.mark.parametrize("rpc", EXPECTED)
def test_each_form_gives_the_same_result_when_the_model_dies(project, rpc):
    with serving(project, DIE_AT=151) as model:
        one_call(project, model, rpc)
    assert (project.root / "died").exists()
    assert project.jsonl(f"out/{rpc}.jsonl") == EXPECTED[rpc]


def test_fields_are_kept_and_calls_that_give_nothing_stay_in_order(project):
    with serving(project) as model:
        components = {
            "houses": CSV,
            "quote": {**model, "rpc": "Estate.quote", "keep": ["id", "town"]},
            "record": {**model, "rpc": "record"},
            "out": out("quotes"),
        }
        project.solution(components, ["houses -> quote -> out", "houses -> record"])
        project.compose("run", "solution.json")
    assert project.jsonl("out/quotes.jsonl") == [{"id": n, "town": f"t{n}", "price": n} for n in HOUSES]
    assert lines(project.root / "recorded") == list(map(str, HOUSES))


def test_a_refused_packet_and_one_that_kills_the_model_are_set_aside_alone(project):
    with serving(project, POISON=40) as model:
        project.write("houses.csv", "id,m2\n" + "".join(f"{n},{-1 if n == 5 else n}\n" for n in HOUSES))
        one_call(project, model, "predict", expect=3)
    assert project.jsonl("out/predict.jsonl") == [price for price in PRICES if price["id"] not in (5, 40)]
    assert [(letter["payload"]["id"], letter["cause"]) for letter in project.jsonl("dead-letters/model.jsonl")] == [
        (5, "The model answered INVALID_ARGUMENT: an area is never negative"),
        (40, "The model died 3 times on this packet."),
    ]


def test_a_source_that_comes_back_with_other_records_fails_the_run(project):
    with serving(project, DIE_AT=20, SHIFT=1) as model:
        done = one_call(project, model, "next", expect=1)
    assert "records would be lost or doubled" in done.stderr
    assert not (project.root / "out/next.jsonl").exists()


def test_an_endless_run_streams_each_frame(project):
    project.write(
        "live.py",
        "import time\ndef process():\n    yield {'id': 1, 'area': 2}\n    while 1:\n        yield time.sleep(0.1)\n",
    )
    with serving(project) as model:
        components = {"live": {"brick": "live.py", "live": True}, "model": {**model, "rpc": "running"}, "out": out("o")}
        project.solution(components, ["live -> model -> out"])
        with running(project, "solution.json") as run:
            run.until(lambda: lines(project.root / "out/o.jsonl"), "a result")
    assert project.jsonl("out/o.jsonl") == [{"id": 1, "price": 2.0}]
