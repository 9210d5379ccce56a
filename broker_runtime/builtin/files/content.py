"""Tells files apart by what they hold, as a checkout or a copy gives the same data another time."""

from broker_runtime.builtin.files.files import DataFile

MOST_DIGESTED = 256 << 20  # bytes


def content_version(files: list[DataFile]) -> str:
    """Empty where there is too much to read."""
    from hashlib import sha256

    digest, total = sha256(), 0
    for file in files:
        digest.update(repr((file.name, total)).encode())
        with file.open() as content:
            while block := content.read(1 << 20):
                digest.update(block)
                if (total := total + len(block)) > MOST_DIGESTED:
                    return ""
    return digest.hexdigest()
