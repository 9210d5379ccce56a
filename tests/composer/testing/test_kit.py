import pandas
import pytest

from broker_runtime import BrickBase
from composer.errors import UsageError
from composer.testing import run_brick


def test_a_path_is_imported_afresh_with_its_helpers_and_defaults(project):
    project.write("bricks/tally_helper.py", "seen = []")
    project.write("bricks/config.yml", "step: 10")
    code = """
        from tally_helper import seen

        def process(packet, step):
            seen.append(1 / packet)
            return len(seen) * step, "counts"
    """
    brick = project.write("bricks/tally.py", code)
    for _ in range(2):
        result = run_brick(brick, [1, 0, 2])
        assert (result.packets, result.ports["counts"]) == ([], [10, 20])
        assert [(letter.payload, letter.cause) for letter in result.dead_letters] == [
            (0, "ZeroDivisionError: division by zero")
        ]
    with pytest.raises(UsageError, match='Did you mean "step"'):
        run_brick(brick, [], options={"stpe": 1})


def test_an_inlet_and_a_batch_brick():
    def numbers(count: int):
        yield from range(count)

    def process_batch(batch: list[int]):
        return [2 * number for number in batch]

    assert run_brick(process_batch, run_brick(numbers, options={"count": "3"}).packets).packets == [0, 2, 4]


def test_a_table_stands_for_its_rows_and_a_lone_packet_is_refused():
    def double(row):
        return row["n"] * 2

    assert run_brick(double, pandas.DataFrame({"n": [1, 2]})).packets == [2, 4]
    with pytest.raises(UsageError, match="in brackets"):
        run_brick(double, {"n": 1})


def test_a_class_may_give_its_options_defaults():
    class Scale(BrickBase):
        OPTIONS = {"factor": 2, "offset": 0}

        def process(self, number):
            return number * self.options["factor"] + self.options["offset"]

    assert run_brick(Scale, [3], options={"offset": 1}).packets == [7]
