import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from broker_runtime.engine.step.loading import Entry
from composer.check.environments import interpreter_for
from composer.check.plan import Part
from composer.check.requirements import requirements_of
from composer.check.sources import Code
from composer.spec.document import Document, Location
from composer.spec.report import Report


def wheel(folder, name, version, files=None):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in (files or {f"{name}.py": f"VERSION = {version!r}"}).items():
            archive.writestr(file, text)
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def test_only_a_plugin_borrows_composers_packages():
    assert interpreter_for(Part("a", entry=Entry("a"))) == Path(sys.executable)
    assert interpreter_for(Part("a", requirements=("PyYAML>=6", "absent; python_version < '3'"))) == Path(
        sys.executable
    )


def test_a_brick_gets_its_requirements_and_none_of_composers(bench, capsys):
    file = wheel(bench.root, "tiny", "1.0")
    part = Part("b", entry=Entry("b"), requirements=(str(file),))
    with ThreadPoolExecutor(3) as pool:
        (python,) = set(pool.map(interpreter_for, [part] * 3))
    assert capsys.readouterr().err.count("b: installing") == 1
    code = "import tiny, broker_runtime, importlib.util as u; print(u.find_spec('composer'), u.find_spec('yaml'))"
    assert subprocess.check_output([python, "-c", code], text=True) == "None None\n"

    bench.write("requirements.txt", f"./{file.name}")
    bench.write("b.py", "import tiny\ndef process(packet): return packet")
    assert bench.plan(*bench.around()).parts["b"].requirements == part.requirements
    bench.write("b.py", "import tiny\ndef process(packet):\n    import yaml")
    assert bench.mistake(*bench.around()).startswith('b.py:3: No requirement of b provides the module "yaml"')


def test_an_installed_brick_has_the_defaults_of_its_own_config(bench):
    files = {
        "graders/__init__.py": "",
        "graders/heat.py": "def process(packet, limit: int, unit='F', places=0): return packet",
        "graders/config.yml": "limit: 25\nunit: C\nof_another_brick: 1",
    }
    needs = [f"./{wheel(bench.root, 'graders', '1.0', files).name}"]
    plan = bench.plan(*bench.around("graders.heat", requirements=needs, options={"unit": "K"}))
    assert plan.blueprint.node("b").settings == {"limit": 25, "unit": "K"}


def test_conflicting_requirements_are_a_mistake(bench):
    wheels = [f"./{wheel(bench.root, 'tiny', version).name}" for version in ("1.0", "2.0")]
    mistake = bench.mistake(*bench.around("same.py", requirements=wheels))
    assert "components.b.requirements: The requirements of b cannot be installed" in mistake
    assert "tiny" in mistake


def read(bench, stated):
    report = Report()
    code = Code(bench.root, Entry("b"), bench.root / "bricks")
    lines = requirements_of(stated, code, True, Location(Document("s")), report).lines
    return lines, [str(mistake) for mistake in report.mistakes]


def test_a_requirements_file_means_the_same_from_any_folder(bench):
    bench.write("requirements.txt", "ignored")
    bench.write("lib/pyproject.toml", "")
    bench.write("base.txt", "six==1.0 \\\r\n --hash=sha256:00\r\n-r bricks/requirements.txt".encode("utf-16"))
    bench.write("bricks/requirements.txt", "# why\nnumpy>=2  # also why\n\n-r ../base.txt\n-e ../lib[fast]\n--pre")
    assert read(bench, None) == (("numpy>=2", "six==1.0  --hash=sha256:00", f"{bench.root}/lib[fast]", "--pre"), [])


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("numpy", 'Packages go in a list: ["numpy"].'),
        ("needs.txt", 'needs.txt:2: "numpy=2" is not a requirement.'),
        ("need.txt", 'Did you mean "needs.txt"?'),
        (["a @ https://me:pw@example.invalid/a.whl"], "A password written here"),
    ],
)
def test_wrong_requirements(bench, stated, expected):
    bench.write("needs.txt", "six\nnumpy=2")
    (mistake,) = read(bench, stated)[1]
    assert expected in mistake
