"""One line for each step that takes noticeable time. A build with nothing to do prints none."""

import sys


def say(line: str) -> None:
    sys.stderr.write(f"{line}\n")


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
