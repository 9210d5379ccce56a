"""The processor architectures that images are built for, by their OCI names."""

import os

from composer.errors import UsageError

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def host_architecture() -> str:
    machine = os.uname().machine
    return "arm64" if machine in ("aarch64", "arm64") else "amd64" if machine in ("x86_64", "amd64") else machine


def parse_platforms(text: str) -> tuple[str, ...]:
    """The architectures of `--platform`, in one order however they were given."""
    names = {name.strip().lower().removesuffix("/v8") for name in text.split(",") if name.strip()}
    known = {f"linux/{architecture}": architecture for architecture in MACHINES}
    names = names or {f"linux/{host_architecture()}"}
    if unknown := sorted(names - known.keys()):
        raise UsageError(
            f'Composer does not build for "{unknown[0]}". Set --platform to {" or ".join(known)}, or both.'
        )
    return tuple(sorted(known[name] for name in names))
