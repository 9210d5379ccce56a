"""The Docker engine, as a place to put images and to take bases from."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import docker
import msgspec
from docker.errors import APIError, DockerException, NotFound
from requests import ReadTimeout, RequestException

from composer.build.images import store
from composer.build.images.archive import archive_stream
from composer.build.images.image import Image
from composer.build.images.layers import adopt_layer
from composer.errors import ComposerError

PATIENCE = 60  # seconds
_TIMEOUT = 1800  # seconds; the engine is silent while it unpacks a large layer


class Engine:
    def __init__(self) -> None:
        self.api: Any = docker.from_env(timeout=_TIMEOUT).api
        self._stacks: set[tuple[str, ...]] = set()  # the engine has a layer only on top of certain others

    def inspect(self, name: str) -> dict[str, Any] | None:
        with reporting(f"look at {name}"), contextlib.suppress(NotFound):
            details: dict[str, Any] = self.api.inspect_image(name)
            self._note(details["RootFS"].get("Layers") or ())
            return details
        return None

    def names(self, *patterns: str) -> set[str]:
        with reporting("list images"):
            images = self.api.images(filters={"reference": list(patterns)})
        return {name for image in images for name in image["RepoTags"] or ()}

    def load(self, name: str, image: Image) -> None:
        """Sends only the layers that no inspected or loaded image has."""
        stack = tuple(layer.diff_id for layer in image.layers)
        missing = {diff_id for height, diff_id in enumerate(stack, 1) if stack[:height] not in self._stacks}
        with reporting(f"load {name}"):
            if self._try_load(name, image, set(stack) - missing) and (error := self._try_load(name, image, set())):
                raise ComposerError(f"The Docker engine could not load {name}: {error}")
        self._note(stack)

    def remove(self, name: str) -> None:
        """An image that a container uses stays."""
        with contextlib.suppress(APIError):
            self.api.remove_image(name)

    def save(self, name: str) -> Image:
        import tarfile

        with tempfile.TemporaryFile(dir=store.folder("drafts")) as file, reporting(f"export {name}"):
            file.writelines(self.api.get_image(name))
            file.seek(0)
            with tarfile.open(fileobj=file) as tar:

                def chunks(path: str) -> Iterator[bytes]:
                    member = tar.extractfile(path)
                    assert member
                    return iter(lambda: member.read(store.CHUNK), b"")

                manifest = msgspec.json.decode(b"".join(chunks("manifest.json")))[0]
                config = msgspec.json.decode(b"".join(chunks(manifest["Config"])))
                blobs = [store.write_blob(chunks(path)) for path in manifest["Layers"]]
        layers = (adopt_layer("base", *pair) for pair in zip(config["rootfs"]["diff_ids"], blobs, strict=True))
        return Image(config["architecture"], config.get("config") or {}, tuple(layers))

    def _try_load(self, name: str, image: Image, without: set[str]) -> str:
        """The engine's complaint, if it has one."""
        try:
            events = list(self.api.load_image(archive_stream({name: [image]}, without), quiet=True) or ())
        except APIError as error:
            return str(error.explanation)
        said = (event.get("error") or event.get("stream", "") for event in events)
        return " ".join(text for text in said if text.strip() and not text.startswith("Loaded image"))

    def _note(self, stack: Sequence[str]) -> None:
        self._stacks.update(tuple(stack[:height]) for height in range(1, len(stack) + 1))


@functools.cache
def find_engine() -> Engine | None:
    try:
        # A deadlocked engine still answers a ping, but not this.
        with contextlib.closing(docker.from_env(timeout=PATIENCE)) as client:
            client.info()
        return Engine()
    except (DockerException, RequestException) as error:
        if isinstance(error.__cause__ or error, ReadTimeout):
            message = f"The Docker engine runs, but has not answered for {PATIENCE} s. Restart it."
            raise ComposerError(message) from None
        return None


def connect(otherwise: str = "") -> Engine:
    if engine := find_engine():
        return engine
    raise ComposerError(f"No Docker engine answers. Start Docker, and check that `docker info` works{otherwise}.")


@contextlib.contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, RequestException) as error:
        raise ComposerError(f"The Docker engine could not {action}: {getattr(error, 'explanation', error)}") from None
