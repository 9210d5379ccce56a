"""Requirements and code from a project as it is. The index is a folder of wheels, so nothing is fetched for it."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from composer.check.environments import interpreter_for
from composer.check.needed_imports import needed_imports
from composer.check.requirements import requirements_of
from composer.check.sources import find_code
from composer.spec.document import Document, Location
from composer.spec.report import Report
from tests.composer.check.test_environments import wheel
from tests.conftest import REPOSITORY

PYPROJECT = """
    [project]
    name = "shop"
    version = "0.3"
    requires-python = ">=3.11"
    dependencies = ["tiny", "brick-composer"]

    [project.optional-dependencies]
    ml = ["large"]
    all = ["shop[ml]"]

    [dependency-groups]
    dev = ["linter"]
    jobs = [{include-group = "dev"}]
"""


def uv(bench, *arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], cwd=bench.root, check=True)


def needs(bench, stated=None, brick="b.py", needs_any=True):
    report = Report()
    found = requirements_of(stated, find_code(bench.root, brick), needs_any, Location(Document("s")), report)
    return "\n".join(map(str, report.mistakes)) or found


@pytest.fixture
def shop(bench):
    bench.write("pyproject.toml", PYPROJECT)
    bench.write("b.py", "import tiny\ndef process(row): return row")
    return bench


@pytest.fixture
def locked(shop):
    (wheels := shop.root / "wheels").mkdir()
    for name, version in [("tiny", "1.0"), ("large", "2.0"), ("linter", "3.0"), ("brick_composer", "0.1")]:
        wheel(wheels, name, version)
    uv(shop, "lock", "--no-index", "--find-links", wheels, "--python", sys.executable)
    return shop


def test_a_pyproject_is_found_and_its_extras_and_groups_can_be_named(shop):
    assert needs(shop).lines == needs(shop, "pyproject.toml").lines == ("tiny",)
    assert needs(shop, "pyproject.toml[all, jobs]").lines == ("tiny", "linter", "large")
    assert needs(shop, ["pyproject.toml[ML]", "web.py"]).lines == ("tiny", "large", "web.py")
    assert needs(shop, needs_any=False).lines == ()
    assert 'has no extra or dependency group "job". Did you mean "jobs"?' in needs(shop, "pyproject.toml[job]")
    shop.write("requirements.txt", "older")
    assert needs(shop).lines == ("older",)


def test_a_lock_gives_the_versions(locked):
    assert needs(locked).lines == needs(locked, "uv.lock").lines == ("tiny==1.0",)
    assert needs(locked, "pyproject.toml[all,jobs]").lines == ("large==2.0", "linter==3.0", "tiny==1.0")


@pytest.mark.parametrize("wanted", ["tiny>=2", "other"])
def test_a_lock_that_is_out_of_date_is_refused(locked, wanted):
    locked.write("pyproject.toml", PYPROJECT.replace('"tiny"', f'"{wanted}"'))

    assert f"uv.lock is older than pyproject.toml, which now wants {wanted}. Run `uv lock`." in needs(locked)


def test_a_member_of_a_workspace(bench):
    member = '[project]\nname = "{}"\nversion = "1"\ndependencies = [{}]\n[build-system]\nrequires = []\n'
    bench.write(
        "pyproject.toml", '[tool.uv.workspace]\nmembers = ["app", "lib"]\n[tool.uv.sources]\nlib = {workspace = true}'
    )
    bench.write("lib/pyproject.toml", member.format("lib", ""))
    bench.write("app/pyproject.toml", member.format("app", '"lib"'))
    bench.write("app/b.py", "import lib")
    uv(bench, "lock", "--no-index", "--python", sys.executable)

    assert needs(bench, brick="app/b.py").lines == (str(bench.root / "lib"),)


def test_a_package_of_another_index_is_taken_from_there(locked):
    index = '[[tool.uv.index]]\nname = "own"\nurl = "https://own.example/simple"\nexplicit = true'
    locked.write("pyproject.toml", f"{PYPROJECT}\n{index}")
    lock = (locked.root / "uv.lock").read_text().partition("[[package]]")[0]
    lock += (
        '[[package]]\nname = "shop"\nversion = "0.3"\nsource = { virtual = "." }\ndependencies = [{ name = "tiny" }]\n'
    )
    lock += '[[package]]\nname = "tiny"\nversion = "1.0"\nsource = { registry = "https://own.example/simple" }\n'

    locked.write("uv.lock", lock)
    assert needs(locked).lines == ("--extra-index-url https://own.example/simple", "tiny==1.0")
    locked.write("uv.lock", lock.replace('"1.0"', '"1.0+cpu"'))
    assert needs(locked).lines == ("--find-links https://own.example/simple/tiny/", "tiny==1.0+cpu")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[project]\nname =\n", "pyproject.toml:2: This is not TOML"),
        ('[project]\ndependencies = "tiny"', 'Expected a list for "dependencies"'),
        ('[project]\ndependencies = ["a b"]', '"a b" is not a requirement'),
        ('[project]\nrequires-python = "<3.10"', "bricks run on 3.11 or later"),
        ('[project]\ndependencies = ["tiny"]\n[tool.uv.sources]\ntiny = {path = "x"}', "has no lock. Run `uv lock`."),
    ],
)
def test_mistakes_in_a_pyproject(shop, text, said):
    shop.write("pyproject.toml", text)

    assert said in needs(shop)


def test_a_pyproject_as_windows_saves_it_and_the_python_that_it_wants(shop):
    shop.write("pyproject.toml", b'\xef\xbb\xbf[project]\r\nrequires-python = ">=3.20"\r\ndependencies = ["tiny"]\r\n')

    assert (needs(shop).lines, needs(shop).python) == (("tiny",), "3.20")


def test_inline_script_metadata_and_its_lock(locked):
    locked.write("b.py", b'# /// script\r\n# dependencies = [\r\n#   "large",\r\n# ]\r\n# ///\r\nimport large\r\n')
    assert needs(locked).lines == needs(locked, "b.py").lines == ("large",)

    uv(locked, "lock", "--script", "b.py", "--no-index", "--find-links", "wheels", "--python", sys.executable)
    assert needs(locked).lines == ("large==2.0",)


def test_another_active_environment_is_used_and_not_changed(locked, monkeypatch):
    uv(locked, "venv", "--no-project", "--python", sys.executable, "env")
    uv(locked, "pip", "install", "--python", "env", "--no-index", "--find-links", "wheels", "tiny")
    before = sorted((locked.root / "env").glob("lib/*/site-packages/[!_]*"))
    monkeypatch.setenv("VIRTUAL_ENV", str(locked.root / "env"))

    part = locked.plan(*locked.around(requirements="active")).parts["b"]
    code = "import grpc, tiny; print(tiny.__file__)"

    assert part.requirements == ("tiny==1.0",)
    assert str(locked.root / "env") in subprocess.check_output([interpreter_for(part), "-c", code], text=True)
    assert sorted((locked.root / "env").glob("lib/*/site-packages/[!_]*")) == before


@pytest.mark.parametrize("brick", ["src/shop/nodes.py", "shop.nodes", "bricks/b.py"])
def test_a_src_layout(shop, brick):
    shop.write("src/shop/__init__.py", 'from importlib.metadata import version\nassert version("shop") == "0.3"')
    shop.write("src/shop/types.py", "def loud(text): return text.upper()")
    for file in ("src/shop/nodes.py", "bricks/b.py"):
        shop.write(file, "from shop.types import loud\ndef process(row): return loud(row['city'])")

    part = shop.plan(*shop.around(brick)).parts["b"]

    assert "src/shop/types.py" in part.sources and not part.requirements


def test_an_example_in_a_clone_does_not_take_the_runtime_for_its_own_code():
    code = find_code(REPOSITORY / "examples/scoring", "bricks/score.py")

    assert code.entry.search == ("bricks", ".") and len(code.files) == 1


SHARED = """
    def clean(text):
        return _strip(text)

    def _strip(text):
        import needed

    def train():
        import torch
        import heavy

    class Plots:
        def __init__(self):
            import matplotlib

    class Base:
        def setup(self):
            import model

        def export(self):
            import onnx
"""


@pytest.mark.parametrize(
    ("brick", "modules"),
    [
        ("from shared import clean, train\ndef process(row): return clean(row)", {"needed"}),
        ("from shared import train as fit\ndef process(row): return fit()", {"torch", "scipy"}),
        ("import shared\nclass Brick(shared.Base):\n  def process(self, row): shared.Plots()", {"model", "matplotlib"}),
        ("import shared\ndef only(row): return getattr(shared, 'clean')(row)", {"needed"}),
    ],
)
def test_only_imports_that_the_brick_can_come_to_are_needed(bench, brick, modules):
    bench.write("shared.py", SHARED)
    bench.write("heavy.py", "import scipy")
    bench.write("b.py", brick)

    assert {found.module for _, found in needed_imports(find_code(bench.root, "b.py"))} == modules


def test_validate_asks_each_brick_of_a_shared_module_for_its_own_imports(bench):
    bench.write("shared.py", SHARED.replace("import needed", "pass").replace("train()", "train(row)"))

    assert bench.plan(*bench.around("shared.py:clean"))
    assert 'provides the module "torch"' in bench.mistakes(*bench.around("shared.py:train"))[0]
