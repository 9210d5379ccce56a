"""Which edits void the cache of the brick `embed`."""

import textwrap

import pytest

from composer.check.reach import reach

BRICKS = '''
    """Bricks."""
    import os
    import re
    from dataclasses import dataclass

    import numpy

    import helpers
    from helpers import tidy

    WIDTH = 384
    SIZE = 1000
    WORDS = re.compile("w+")
    MODEL = os.environ.get("MODEL", "small")
    SCALES = {"a": 1}
    SCALES["b"] = 2

    @dataclass
    class Chunk:
        text: str

    @dataclass
    class Page:
        number: int

    def chunk(page: Page):
        return WORDS.split(helpers.other(page))[:SIZE]

    def embed(chunk: "Chunk"):
        return {"chunk": numpy.ones(WIDTH), "text": tidy(helpers.shorten(chunk.text)), "by": [MODEL, SCALES]}

    if __name__ == "__main__":
        print("by hand")
'''
HELPERS = """
    def tidy(text): return text.strip()
    def shorten(text): return text[:limit()]
    def limit(): return 512
    def other(page): return "other"
"""


def reached(old="", new="", added="", names=("embed",)):
    modules = {"bricks.py": textwrap.dedent(BRICKS) + added, "helpers.py": textwrap.dedent(HELPERS)}
    assert any(old in code for code in modules.values())
    return reach({path: code.replace(old, new).encode() for path, code in modules.items()}, "bricks", names)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[:SIZE]", "[SIZE:]"),
        ("SIZE = 1000", "SIZE = 500"),
        ('"w+"', '"s+"'),
        ("number: int", "number: float"),
        ('"other"', '"another"'),
        ("import re\n", "import json, re\n"),
        ("import dataclass", "import dataclass, field"),
        ('"""Bricks."""', '"""The bricks."""'),
        ("by hand", "by foot"),
        ("WIDTH = 384", "WIDTH = (\n    384  # as the model has it\n)"),
        ("def chunk(", "def added(packet, limit=3): return packet\n\ndef chunk("),
    ],
)
def test_an_edit_to_what_it_cannot_reach_changes_nothing(old, new):
    assert reached(old, new) == reached()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("numpy.ones", "numpy.zeros"),
        ("WIDTH = 384", "WIDTH = 768"),
        ("text: str", "text: bytes"),
        ("strip()", "lower()"),
        ("512", "256"),
        ('SCALES["b"] = 2', 'SCALES["b"] = 3'),
        ("import numpy", "import cupy as numpy"),
        ("import numpy", "import numpy, a_plugin"),
        ("SIZE = 1000", "SIZE = 1000\nnumpy.seterr(all='raise')"),
        ("SIZE = 1000", "SIZE = SCALES.pop('a')"),
        ("SIZE = 1000", "SIZE = 1000\nWIDTH += 1"),
        ("SIZE = 1000", "SIZE = (WIDTH := 5)"),
        ("SIZE = 1000", "SIZE = 1000\nALIGNED = True"),
        ("def chunk(", "@helpers.registered\ndef chunk("),
        ("class Page:", "class Page(helpers.Registered):"),
    ],
)
def test_an_edit_to_what_it_may_use_counts(old, new):
    assert reached(old, new).text != reached().text


@pytest.mark.parametrize(
    "use",
    [
        "globals()[name]",
        "eval(name)",
        "joblib.load(name)",
        "torch.load(name)",
        "getattr(helpers, name)",
        "helpers.__dict__[name]",
        "getattr(sys.modules[__name__], name)",
    ],
)
def test_code_that_may_come_at_any_name_depends_on_all(use):
    added = f"def embed(name): return {use}"
    assert reached('"other"', '"another"', added).text != reached(added=added).text


def test_a_name_in_another_module_is_not_taken_for_the_brick():
    assert reached("ones", "zeros", names=["tidy"]).text != reached(names=["tidy"]).text


def test_the_variables_that_it_reads_are_found():
    assert reached(added="def unused(): return os.getenv('UNUSED')").variables == {"MODEL"}
