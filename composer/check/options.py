"""A brick's options: the defaults in its config.yml, then `options`, `files` and `outputs` from the solution."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from broker_runtime.system.wording import closest, quoted, suggestion
from composer.check.draft import Draft
from composer.check.hub import FORM, SCHEME, hub_files
from composer.check.mounts import check_readable, check_writable_folder, folder_mount, has_variable, is_local, mount_for
from composer.check.probe_format import Findings
from composer.check.sources import Code
from composer.errors import InvalidSolution
from composer.folders import models_folder
from composer.spec.document import Location, read_document
from composer.spec.keys import BrickKeys
from composer.spec.report import Report
from composer.spec.values import check_values


class Options:
    def __init__(self, draft: Draft, keys: BrickKeys, code: Code, report: Report) -> None:
        self.draft, self.keys, self.report = draft, keys, report
        self.defaults: dict[str, Any] = {}
        self.places: dict[str, Location] = {}
        if code.config:
            self._read_config(code.config)
        self.places |= {name: draft.at / "options" / name for name in keys.options}
        self.places |= {name: draft.at / "files" / name for name in keys.files}
        self.places |= {name: draft.at / "outputs" / name for name in keys.outputs}
        check_values(keys.options, draft.at / "options", report)
        self._mount_files(code)
        self._mount_outputs(code)

    @property
    def values(self) -> dict[str, Any]:
        return self.defaults | self._given

    @property
    def _given(self) -> dict[str, Any]:
        return self.keys.options | self.keys.files | self.keys.outputs

    def checkable(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self.values.items() if not has_variable(value)]

    def settle(self, findings: Findings, refusals: dict[str, str]) -> None:
        """Check against what the brick declares, and fill in the node's settings."""
        draft, keys = self.draft, self.keys
        if findings.config:
            self._read_config(Path(keys.brick.partition(":")[0], "config.yml"), findings.config)
        # Bricks in one folder share its config.yml, so a function gets only the keys that it has parameters for.
        takes_all = findings.reads_parameters or findings.any_option
        declared = list(dict.fromkeys([*findings.options, *(self.defaults if takes_all else ())]))
        unknown = [] if findings.any_option else [name for name in self._given if name not in declared]
        for name in unknown:
            none = "Add it to OPTIONS." if findings.reads_parameters else "Add it as a keyword parameter."
            mend = suggestion(name, declared, "Its options are") or f" It has none. {none}"
            at = draft.at / ("outputs" if name in keys.outputs else "files" if name in keys.files else "options")
            message = f"{quoted(name)} is not an option of {keys.brick}.{mend}"
            self.report.mistakes.append(at.key_mistake(name, message))
        for name, refusal in refusals.items():
            if refusal:
                mend = " Put it in quotes." if refusal.startswith("Expected `str") else ""
                message = f"{keys.brick} cannot take {quoted(self.values[name])} here. {refusal}.{mend}"
                self.report.refuse(self.places[name], message.replace("`", ""))
        self._require(findings, {closest(name, declared) for name in unknown})
        draft.node.settings = {name: value for name, value in self.values.items() if takes_all or name in declared}

    def _require(self, findings: Findings, misspelt: set[str | None]) -> None:
        draft = self.draft
        for name in findings.required:
            may_be_packet = draft.is_source and name == findings.options[0]
            if name not in self.values and name not in misspelt and not (may_be_packet and draft.miswired):
                mend = f" If that is its packet, connect a sender to {draft.name}." if may_be_packet else ""
                message = f'{self.keys.brick} needs the option "{name}". Add it to "options".{mend}'
                self.report.refuse(draft.at / "options", message)

    def _read_config(self, file: Path, text: str | None = None) -> None:
        try:
            document = read_document(file, text)
        except InvalidSolution as error:
            self.report.mistakes += error.mistakes
            return
        at = Location(document)
        self.report.mistakes += document.mistakes
        if not isinstance(document.value, dict):
            return self.report.refuse(at, "Expected the defaults of options, one to a line, such as limit: 25.")
        self.defaults = document.value
        self.places = {name: at / name for name in self.defaults} | self.places
        check_values(self.defaults, at, self.report)

    def _mount_files(self, code: Code) -> None:
        for name, path in self.keys.files.items():
            at = self.places[name]
            if name in self.keys.options:
                self.report.refuse(at, f'{quoted(name)} is in both "options" and "files". Remove one.')
            elif path.startswith(SCHEME):
                self._mount_model(name, path, code)
            elif not is_local(path):
                self.report.refuse(at, 'Only a local path or an hf:// model can be mounted. Give a URL in "options".')
            elif self.keys.bake_files and has_variable(path):
                self.report.refuse(at, 'With "bake_files" this is copied at build time, so it cannot hold a variable.')
            else:
                check_readable(code.root, path, at, self.report)
                self.draft.node.mounts.append(mount_for(code.root, self.draft.name, name, path))

    def _mount_model(self, name: str, reference: str, code: Code) -> None:
        """It is fetched only for a run or a build."""
        draft = self.draft
        if not (model := hub_files(reference)):
            return self.report.refuse(self.places[name], f"Expected {FORM}, with no variable.")
        draft.part = replace(draft.part, models=draft.part.models | {name: model})
        place = os.path.relpath(models_folder(self.report.file) / model.folder / model.path, code.root.resolve())
        draft.node.mounts.append(mount_for(code.root, draft.name, name, place.replace("${", "$${")))

    def _mount_outputs(self, code: Code) -> None:
        for name, path in self.keys.outputs.items():
            at = self.places[name]
            if name in self.keys.options | self.keys.files:
                self.report.refuse(at, f'{quoted(name)} is in "options" or "files" too. Remove one.')
            elif not is_local(path):
                self.report.refuse(at, 'Only a local folder can be mounted. Give a URL in "options".')
            else:
                check_writable_folder(code.root, path, at, self.report)
                self.draft.node.mounts.append(folder_mount(self.draft.name, name, path))
