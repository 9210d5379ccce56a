import pytest

from broker_runtime.system.files import PRIVATE, replacing, write_atomically
from broker_runtime.system.retry import backoff
from broker_runtime.system.wording import closest


def test_waits_double_up_to_the_longest_unless_the_first_is_longer():
    assert [backoff(attempt, 0.5, 3) for attempt in (0, 1, 2, 3, 10**6)] == [0.5, 1, 2, 3, 3]
    assert backoff(5, 90) == 90


@pytest.mark.parametrize(("word", "meant"), [("temp_mx", "Temp Max"), ("wind", "mean_wind_speed"), ("id", None)])
def test_the_closest_name(word, meant):
    assert closest(word, ["Temp Max", "mean_wind_speed", "humidity"]) == meant


@pytest.mark.parametrize("durable", [False, True])
def test_a_failed_write_leaves_the_old_file_alone(tmp_path, durable):
    file = tmp_path / "file"
    write_atomically(file, b"old", PRIVATE, durable)
    with pytest.raises(KeyError), replacing(file, durable=durable) as draft:
        draft.write_bytes(b"ne")
        raise KeyError
    assert (list(tmp_path.iterdir()), file.read_bytes(), file.stat().st_mode & 0o777) == ([file], b"old", PRIVATE)
