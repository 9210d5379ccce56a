import subprocess
import sys

from uv import find_uv_bin

from composer.studio.server import STATIC
from tests.conftest import REPOSITORY


def test_an_installed_wheel_serves_the_whole_page(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, REPOSITORY], check=True)
    install = ["pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target", folder / "site"]
    subprocess.run([find_uv_bin(), *install, *folder.glob("*.whl")], check=True)
    with (folder / "site/composer/studio/static/index.html").open("a") as page:
        page.write("<!-- installed -->")

    server = serve(PYTHONPATH=str(folder / "site"))
    assert server.request(server.url)[1].endswith("<!-- installed -->")
    for file in STATIC.glob("*.[cjs]*"):
        assert server.request(server.url + file.name) == (200, file.read_text())
    assert "csv" in [item["uses"] for item in server.call("palette")["items"]]
