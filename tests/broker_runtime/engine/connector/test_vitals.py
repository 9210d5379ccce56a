import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from urllib.request import urlopen

import yaml

from broker_runtime.engine.connector.observer import Observer
from tests.broker_runtime.engine.connector.test_coordinator import Simulation
from tests.broker_runtime.engine.recovery.local import running
from tests.conftest import REPOSITORY
from tests.support import free_port, wait_until

RULES = REPOSITORY / "docs/alerts.yml"
BRICKS = """
    import os, time
    from broker_runtime import KeyedState, BrickBase

    def ticks(adapter):
        while not adapter.terminated:
            adapter.emit_new_packet({"at": time.time() - 1000, "bad": os.path.exists("fail")})
            time.sleep(0.05)

    class Count(BrickBase):
        def setup(self):
            self.seen = KeyedState(default=int)

        def process(self, tick):
            assert not tick["bad"]
            self.seen["all"] += 1
            return tick
"""


def test_a_scraper_sees_state_and_lag_and_all_that_the_alerts_name(project):
    project.write("bricks.py", BRICKS)
    components = {
        "ticks": {"brick": "bricks.py:ticks", "live": True, "event_time": "at"},
        "count": {"brick": "bricks.py:Count", "on_error": {"limit": 0}},
        "out": {"sink": "jsonl", "path": "out.jsonl"},
    }
    project.solution(components, ["ticks -> count -> out"], metrics_port=(port := free_port()))
    declared = set()

    def scrape():
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            declared.update(re.findall(r"# TYPE (\w+)", text := answer.read().decode()))
            found = re.findall(r'^composer_(\w+)(?:\{component="(\w+)".*\})? (\S+)$', text, re.MULTILINE)
            return {f"{name} {component}".strip(): float(value) for name, component, value in found}
        return {}

    with running(project) as run:
        seen = wait_until(lambda: (found := scrape()).get("state_keys count") and found)
        assert (seen["failed"], seen["running"], seen["state_keys count"], seen["store_away"]) == (0, 1, 1, 0)
        assert seen["state_bytes count"] > 0 and 1000 <= seen["source_lag_seconds ticks"] < 1200
        assert 0 <= seen["checkpoint_age_seconds"] < 200
        project.write("fail", "")
        wait_until(lambda: scrape().get("failed") or run.poll() is not None)
        assert run.wait(120) == 1
    assert set(re.findall(r"composer_\w+", RULES.read_text())) <= declared


def test_the_example_alerts_fire(tmp_path, require):
    series = {
        'up{job="composer",instance="a"}': "1x10 0x20",
        'composer_failed{instance="a"}': "0x9 1",
        'composer_checkpoint_age_seconds{instance="busy"}': "0+60x30",
        'composer_unsaved{instance="busy"}': "1x30",
        'composer_checkpoint_age_seconds{instance="idle"}': "0+60x30",
        'composer_unsaved{instance="idle"}': "0x30",
    }
    firing = [
        'ALERTS{alertname="ComposerRunFailed",alertstate="firing",instance="a",severity="page"}',
        'ALERTS{alertname="ComposerConnectorDown",alertstate="firing",instance="a",job="composer",severity="page"}',
        'ALERTS{alertname="ComposerCheckpointOld",alertstate="firing",instance="busy",severity="page"}',
    ]
    expected = {"expr": "ALERTS", "eval_time": "20m", "exp_samples": [{"labels": it, "value": 1} for it in firing]}
    given = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": given, "promql_expr_test": [expected]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    promtool = require(shutil.which("promtool"), "Prometheus's promtool")
    subprocess.run([promtool, "test", "rules", tmp_path / "test.yml"], check=True)


def test_a_failed_connector_stays_until_the_next_scrape():
    simulation = Simulation(endless=True)
    observer = Observer(simulation.coordinator)
    list(observer.vitals.collect())
    observer.vitals.await_last_scrape()  # one look is no habit
    list(observer.vitals.collect())
    observer.vitals._scrapes[0] -= 60
    simulation.coordinator.close("failed", "why")
    observer.look()
    with ThreadPoolExecutor() as pool:
        leaving = pool.submit(observer.vitals.await_last_scrape)
        assert not wait([leaving], 0.3).done
        assert next(iter(observer.vitals.collect())).samples[0].value == 1
        list(observer.vitals.collect())
        leaving.result(30)
