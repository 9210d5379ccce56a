"""The user's own code in the rerun benchmark. Composer and CocoIndex call the same two functions."""

import hashlib
import zlib


def chunks(text):
    return [text[start : start + 1000] for start in range(0, len(text), 1000)]


def embed(text):
    """About a millisecond of CPU."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"salt", 4000).hex()


def index(file: dict):
    for part, text in enumerate(chunks(file["content"].decode())):
        yield {"name": file["name"], "part": part, "vector": embed(text)}


def checksum(file: dict):
    return {"name": file["name"], "part": 0, "vector": str(zlib.crc32(file["content"]))}
