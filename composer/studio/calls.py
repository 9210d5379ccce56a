"""What the page may ask for. The page holds the draft, so each call brings the text that it is about."""

import base64
import threading
from pathlib import Path
from typing import Any

from broker_runtime.builtin.sql.address import dialect_of
from broker_runtime.builtin.sql.schema_file import tables_in
from composer.errors import UsageError
from composer.folders import letters_of
from composer.spec.frontends import state_named_in
from composer.studio import mapping_table, storage
from composer.studio.changes import Change, changed
from composer.studio.checking import Checked, check, model_of
from composer.studio.drawing import drawing_of
from composer.studio.jobs import Job, JobRequest
from composer.studio.palette import palette
from composer.studio.project import Project
from composer.studio.watching import first_letters, run_of
from composer.workflows.looking_back import past_runs, row_of
from composer.workflows.sites import Where


class PageCalls:
    """Each public method is one call, and its annotations are checked against the request."""

    def __init__(self, project: Project, file: Path) -> None:
        self._project, self._file = project, file
        self._job: Job | None = None
        self._writing = threading.Lock()
        self._checking = threading.Lock()

    def open(self) -> dict[str, Any]:
        text, revision = storage.read(self._file)
        positions = storage.positions_of(self._file)
        return self.draw(text) | {"file": self._file.name, "revision": revision, "positions": positions}

    def palette(self) -> dict[str, Any]:
        return palette(Project(self._file.parent))

    def draw(self, text: str) -> dict[str, Any]:
        return {"text": text, "drawing": drawing_of(self._file, text)}

    def edit(self, text: str, changes: list[Change]) -> dict[str, Any]:
        return self.draw(changed(self._file, text, changes))

    def check(self, text: str) -> Checked:
        with self._checking:
            return check(self._project, self._file, text)

    def save(self, text: str, revision: str) -> str:
        with self._writing:
            return storage.save(self._file, text, revision)

    def place(self, positions: storage.Positions) -> None:
        with self._writing:
            storage.keep_positions(self._file, positions)

    def files(self) -> list[str]:
        return Project(self._file.parent).files()

    def upload(self, name: str, content: str) -> str:
        with self._writing:
            return Project(self._file.parent).add(name, base64.b64decode(content))

    def tables(self, text: str, broker: str) -> dict[str, Any]:
        with self._checking:
            return mapping_table.tables(self._project, model_of(self._file, text), broker)

    def preview(self, text: str, broker: str) -> dict[str, Any]:
        return mapping_table.preview(self._project, model_of(self._file, text), broker)

    def schema_tables(self, schema: str, url: str) -> list[str]:
        return list(tables_in(self._beside(schema), dialect_of(url)))

    def letters(self, component: str) -> list[dict[str, str]]:
        file = letters_of(self._file, component, state_named_in(self._file) if self._file.exists() else "")
        return first_letters(self._project.file(str(file)))

    def history(self) -> list[dict[str, Any]]:
        return [{"started": entry.started, "cells": row_of(entry)[1:]} for entry in past_runs(self._file, Where())]

    def start(self, order: JobRequest) -> None:
        with self._writing:
            if self._job and self._job.running:
                raise UsageError(f"`compose {self._job.order.command}` is still running. Stop it first.")
            self._job = Job(order, self._file)

    def stop(self) -> None:
        """A run that was started elsewhere is stopped as `compose stop` does it."""
        if self._job and self._job.running:
            self._job.stop()
        else:
            self.start(JobRequest("stop"))

    def progress(self, started: float, seen: int) -> dict[str, Any]:
        job = self._job and self._job.report(started, seen)
        return {"job": job, "run": run_of(self._file), "revision": storage.revision_of(self._file)}

    def _beside(self, name: str) -> Path:
        return self._project.file(str(self._file.parent / name))

    def __enter__(self) -> "PageCalls":
        return self

    def __exit__(self, *_: object) -> None:
        if self._job and self._job.running:
            self._job.stop()
            self._job.wait()
