"""A brick's lives in one test process. Each imports its code afresh, and may go on from the one before."""

import sys
import textwrap

from broker_runtime.data.blueprint import Blueprint, Connection, Node
from broker_runtime.data.codec.packets import encode
from broker_runtime.engine.step.brick_state import Tracking
from broker_runtime.engine.step.loading import Entry
from broker_runtime.engine.step.output import ListOutput
from broker_runtime.engine.step.parcel import Parcel
from broker_runtime.engine.step.setting import Setting
from broker_runtime.engine.step.step import Step
from broker_runtime.foreign.loading import load_brick

PRELUDE = """\
import collections, functools, hashlib, io, itertools, logging, os, queue, random, sqlite3, threading, time, uuid
from dataclasses import dataclass, field
"""


def brick(setup="pass", process="pass", module="", more=""):
    """The text of a class brick whose packet is `n`."""

    def method(head, body):
        return f"    def {head}:\n{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8)}\n"

    methods = method("setup(self)", setup) + method("process(self, n)", process)
    return f"{textwrap.dedent(module)}\nclass Brick:\n{methods}{textwrap.indent(textwrap.dedent(more), '    ')}\n"


class Life:
    def __init__(self, folder, code, saved=None, options=None, node=None, **tracking):
        """`code` is the text of the module `own`, or the texts of several by name."""
        modules = {"own": code} if isinstance(code, str) else code
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(PRELUDE + textwrap.dedent(text))
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(folder)):
                del sys.modules[name]
        node = Node(container_name="brick", kind="brick", uses="own.py", **node or {})
        blueprint = Blueprint(name="test", nodes=[node], connections=[Connection(source="test", target="brick")])
        tracking = Tracking(folder, options=options or {}, **tracking)
        setting = Setting(blueprint, node, dict(options or {}), tracking=tracking)
        self.output = ListOutput()
        self.step = Step(load_brick(Entry("own"), folder), setting, self.output)
        if saved:
            self.step.restore(saved)

    def feed(self, *packets):
        self.step.consume(Parcel.of(list(map(encode, packets)), "A"))
        return self.results()

    def results(self):
        self.step.release()
        results = self.output.results[:]
        self.output.results.clear()
        return [value for _, value in results]

    def save(self):
        self.names, saved = self.step.snapshot()
        return saved

    def finish(self):
        self.step.finish()
        return self.results()
