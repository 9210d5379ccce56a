"""A script that imports the runtime once, and forks a run's first processes. It leaves when its socket closes.

Each child then is what `python -P ...` would have been, down to its command line and environment in /proc.
"""

import ctypes
import gc
import importlib
import marshal
import os
import runpy
import socket
import sys
from pathlib import Path

# Nothing here may start a thread, or read a variable as it is imported. Nor may it bring in a standard module that a
# member would not have anyway, as that would hide a file of the user's with the same name.
PRELOADED = (
    "broker_runtime.main",
    "broker_runtime.engine.member.hosted_broker",
    "broker_runtime.engine.member.hosted_inlet",
    "broker_runtime.engine.member.hosted_sink",
    "grpc._channel",
    "grpc._server",
)
LONGEST_REQUEST = 1 << 20
_SET_MM, _SET_MM_MAP = 35, 14

_libc = ctypes.CDLL(None)
_shown: list[object] = []  # the kernel points into these


def main() -> None:
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    if len(os.listdir("/proc/self/task")) > 1 or not _show_as(sys.orig_argv, dict(os.environ)):  # noqa: PTH208
        os._exit(1)
    requests = socket.socket(fileno=os.dup(0))
    while (received := socket.recv_fds(requests, LONGEST_REQUEST, 3))[0]:
        (command, environment, folder, group), streams = marshal.loads(received[0]), received[1]
        if not (pid := os.fork()):
            requests.close()
            os.setpgid(0, group)
            return _become(command, environment, folder, streams)
        os.setpgid(pid, group)
        for stream in streams:
            os.close(stream)
        requests.send(pid.to_bytes(4))
    os._exit(0)


def _become(command: list[str], environment: dict[str, str], folder: str, streams: list[int]) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    _show_as(command, environment)
    sys.orig_argv = command
    sys.modules["broker_runtime.system.process"].note_start()
    if command[2] == "-m":
        sys.argv = command[3:]
        runpy.run_module(command[3], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command[2:]
        runpy.run_path(command[2], run_name="__main__")


def _show_as(command: list[str], environment: dict[str, str]) -> bool:
    """To `ps`, and to the supervisor, which finds a dead member's children by their environment. See prctl(2)."""
    places = []
    for words in (command, [f"{name}={value}" for name, value in environment.items()]):
        text = b"".join(os.fsencode(word) + b"\0" for word in words)
        _shown.append(kept := ctypes.create_string_buffer(text))
        places += [ctypes.addressof(kept), ctypes.addressof(kept) + len(text)]
    fields = ["", "", "", *Path("/proc/self/stat").read_text().rpartition(")")[2].split()]  # counted as in proc(5)
    unchanged = [int(fields[number]) for number in (26, 27, 45, 46, 47, 47, 28)]
    layout = (ctypes.c_uint64 * 13)(*unchanged, *places)
    ctypes.cast(layout, ctypes.POINTER(ctypes.c_int32))[25] = -1  # the executable stays
    arguments = [*map(ctypes.c_ulong, (_SET_MM, _SET_MM_MAP, ctypes.addressof(layout), ctypes.sizeof(layout), 0))]
    prctl, _libc.sbrk.restype = _libc.prctl, ctypes.c_size_t
    layout[5] = _libc.sbrk(ctypes.c_long(0))  # last, as the heap's end moves
    return not prctl(*arguments)


if __name__ == "__main__":
    main()
