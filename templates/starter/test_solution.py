import json
from pathlib import Path

from composer.testing import run_brick, run_solution

HERE = Path(__file__).parent


def test_hot_days_leave_by_their_own_port():
    days = [{"date": "2024-07-01", "high": 24.4}, {"date": "2024-07-03", "high": 31.1}]
    result = run_brick(HERE / "bricks/grade.py", days, options={"limit": 30})
    assert len(result.packets) == 1
    assert len(result.ports["hot"]) == 1


def test_the_solution_finds_the_hot_days():
    assert run_solution(HERE / "solution.json").exit_status == 0
    lines = (HERE / "out/hot.jsonl").read_text().splitlines()
    assert [json.loads(line)["date"] for line in lines] == ["2024-07-03", "2024-07-04"]
