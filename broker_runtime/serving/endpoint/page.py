"""The page on which a person tries an endpoint. It is the same for all, and builds its form from openapi.json."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

MEDIA = b"text/html; charset=utf-8"


@cache
def html() -> bytes:
    return Path(__file__).with_name("page.html").read_bytes()


@cache
def headers() -> bytes:
    """Its own script may run, and call this endpoint; nothing else may load."""
    [script] = re.findall(rb"<script>(.*)</script>", html(), re.DOTALL)
    return (
        b"Content-Security-Policy: default-src 'none'; script-src 'sha256-%b'; style-src 'unsafe-inline'; "
        b"connect-src 'self'; img-src blob: data:; media-src blob:; frame-ancestors 'none'\r\nVary: Accept\r\n"
    ) % base64.b64encode(hashlib.sha256(script).digest())
