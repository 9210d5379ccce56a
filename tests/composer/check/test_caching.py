import pytest

CLASS = "from broker_runtime import BrickBase\nclass Brick(BrickBase):\n    def process(self, packet): pass\n"


@pytest.mark.parametrize(
    ("code", "keys", "said"),
    [
        (CLASS + "    def finish(self): return 1", {}, "b.py has finish, so what it gives depends on more than one"),
        ("seen = []\ndef process(row): seen.append(row)", {}, "b.py keeps state (seen), so a result may depend"),
        ("def process_batch(rows: list): return rows", {}, "declare ALIGNED = True"),
        ("def process(row, to): pass", {"outputs": {"to": "made"}}, 'would be missing from "outputs"'),
        ("def process(row, key=''): pass", {"options": {"key": "a"}, "cache": {"ignore": ["kye"]}}, 'mean "key"?'),
        (CLASS, {"cache": {"expire": "1d"}}, 'Did you mean "expire_after"?'),
    ],
)
def test_what_cannot_be_cached_is_refused(bench, code, keys, said):
    bench.write("b.py", code)
    assert said in bench.mistake(*bench.around(**{"cache": True, **keys}))


def test_an_inlet_is_refused(bench):
    bench.write("b.py", "def process(): yield 1")
    assert "An inlet has no packets" in bench.mistake(
        {"b": {"brick": "b.py", "cache": True}, "o": bench.OUT}, ["b -> o"]
    )


def test_the_digest_follows_included_files_but_not_the_options_of_another_brick(bench):
    def digest(**keys):
        return bench.plan(*bench.around(cache=True, include="words.txt", **keys)).blueprint.node("b").cache.code

    bench.write("b.py", "def process(row): return row")
    bench.write("words.txt", "a")
    first = digest()
    bench.write("config.yml", "another: 1")
    assert digest(replicas=2) == first
    assert digest(system_packages=["tesseract-ocr"]) != first
    bench.write("words.txt", "b")
    assert digest() != first
