"""The solution that the container tests share: a typed selector, and a class that counts."""

import csv
import io
from collections import Counter
from datetime import date, timedelta
from random import Random

GRADE = """
    from dataclasses import dataclass

    @dataclass
    class Day:
        date: str
        high: float
        weather: str

    def process(day: Day, limit: float = 25) -> Day | tuple[Day, str]:
        return (day, "hot") if day.high > limit else day
"""
COUNT = """
    from collections import Counter
    from broker_runtime import BrickBase

    class Brick(BrickBase):
        def setup(self):
            self.counts = Counter()

        def process(self, packet):
            self.counts[packet["weather"]] += 1

        def finish(self):
            for weather, days in sorted(self.counts.items()):
                self.adapter.emit_new_packet({"weather": weather, "days": days})
"""
_MADE_UP = "date,temp_max,weather\n" + "".join(f"d{n},{n % 37},{('sun', 'rain', 'fog')[n % 3]}\n" for n in range(500))


def four_years():
    """A weather station's export, with columns that no brick wants."""
    random, lines = Random(1), ["date,precipitation,temp_max,wind,weather"]
    for day in (date(2012, 1, 1) + timedelta(number) for number in range(1461)):
        weather = random.choice(["drizzle", "rain", "sun", "snow", "fog"])
        lines.append(f"{day:%Y/%m/%d},{random.uniform(0, 20):.1f},{random.uniform(-5, 36):.1f},4.5,{weather}")
    return "\n".join(lines) + "\n"


def write_weather(project, data=_MADE_UP, grade=GRADE, together=(), **keys):
    """Returns what `result` should give, computed directly."""
    project.write("data/weather.csv", data.encode())
    project.write("bricks/grade.py", grade)
    project.write("bricks/count.py", COUNT)
    components = {
        "days": {"broker": "csv", "path": "data/weather.csv", "mapping": {"high": "temp_max"}},
        "grade": {"brick": "bricks/grade.py", "options": {"limit": 30}, **keys},
        "count": {"brick": "bricks/count.py"},
        "hot": {"sink": "jsonl", "path": "out/hot.jsonl"},
        "counts": {"sink": "jsonl", "path": "out/counts.jsonl"},
    }
    groups = {"together": [together]} if together else {}
    project.solution(components, ["days -> grade -> count -> counts", "grade.hot -> hot"], name="weather", **groups)
    rows = list(csv.DictReader(io.StringIO(data)))
    counts = Counter(row["weather"] for row in rows if float(row["temp_max"]) <= 30)
    hot = sorted((row["date"], float(row["temp_max"])) for row in rows if float(row["temp_max"]) > 30)
    return hot, [{"weather": weather, "days": days} for weather, days in sorted(counts.items())]


def result(project):
    hot = sorted((day["date"], day["high"]) for day in project.jsonl("out/hot.jsonl"))
    return hot, project.jsonl("out/counts.jsonl")
