"""The certificates for a registry, from the places where Docker finds its own."""

import os
import ssl
from pathlib import Path
from typing import Any

import requests.utils

from composer.build.images import store


def tls_options(host: str) -> dict[str, Any]:
    """Each source adds to the others, as a registry may redirect to a public store."""
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    folders = [Path("/etc/docker/certs.d", host), own / "certs.d" / host]
    system = ssl.get_default_verify_paths()
    named = [requests.utils.DEFAULT_CA_BUNDLE_PATH, *map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))]
    places = [Path(it) for it in (*named, system.cafile or system.capath, os.environ.get("SSL_CERT_DIR")) if it]
    files = [file for place in places for file in (sorted(place.glob("*.0")) if place.is_dir() else [place])]
    files += [file for folder in folders for file in sorted(folder.glob("*.crt"))]
    bundle = store.write_blob(file.read_bytes() + b"\n" for file in files if os.access(file, os.R_OK))
    pairs = ((it, it.with_suffix(".key")) for folder in folders for it in sorted(folder.glob("*.cert")))
    client = next(((str(cert), str(key)) for cert, key in pairs if os.access(key, os.R_OK)), None)
    return {"verify": str(bundle.path), "cert": client}
