"""The versions of one model, kept in step with its folder by a thread in the background."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from graphkiln.serving.endpoint import Endpoint
from graphkiln.serving.errors import RequestError, cause_of
from graphkiln.serving.lanes import Lane, Scheduler
from graphkiln.serving.loading import load_endpoints
from graphkiln.serving.metrics import ModelMetrics
from graphkiln.serving.settings import ModelSettings

log = logging.getLogger("graphkiln.serving")

# The path, size and time of change of each file.
Fingerprint: TypeAlias = frozenset[tuple[str, int, int]]

_MOST_REMEMBERED = 100


class Version(NamedTuple):
    """A request holds on to it until it is answered."""

    number: int
    fingerprint: Fingerprint
    endpoints: Mapping[str, Endpoint]
    lanes: Mapping[Endpoint, Lane]


class _Served(NamedTuple):
    """It is replaced as a whole, so a request sees it before or after a switch."""

    versions: Mapping[int, Version] = {}
    labels: Mapping[str, int] = {}
    latest: Version | None = None


def version_folders(base_path: Path) -> dict[int, Path]:
    entries = sorted(base_path.iterdir())
    return {int(x.name): x for x in entries if x.name.isascii() and x.name.isdigit() and x.is_dir()}


def _fingerprint(folder: Path) -> Fingerprint:
    found = set()
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            try:
                status = os.stat(path)
            except OSError:
                continue
            found.add((path, status.st_size, status.st_mtime_ns))
    return frozenset(found)


def _permissions(fingerprint: Fingerprint) -> list[bool]:
    return [os.access(path, os.R_OK) for path, _, _ in sorted(fingerprint)]


class Model:
    def __init__(
        self, name: str, scheduler: Scheduler, metrics: ModelMetrics, *, warm_up: bool
    ) -> None:
        self.name = name
        self.metrics = metrics
        self._scheduler = scheduler
        self._warm_up = warm_up
        self._served = _Served()
        # The state and the error of versions that are not served.
        self._others: dict[int, tuple[str, str]] = {}
        # What the files of a version were like when it failed to load.
        self._broken: dict[int, object] = {}
        self._last_warning = ""

    @property
    def versions(self) -> Mapping[int, Version]:
        return self._served.versions

    def find(self, number: int | None, label: str | None) -> Version:
        served = self._served
        number = number if label is None else self._labelled(served, label)
        version = served.latest if number is None else served.versions.get(number)
        if version is None:
            raise not_found(self.name, number)
        return version

    @staticmethod
    def _labelled(served: _Served, label: str) -> int:
        if label not in served.labels:
            raise RequestError(f"Unrecognized servable version label: {label}")
        return served.labels[label]

    def status(self, number: int | None, label: str | None) -> list[dict[str, Any]]:
        """The versions that are served come first, and then the latest."""
        others, served = dict(self._others), self._served
        number = number if label is None else self._labelled(served, label)
        states = others | dict.fromkeys(served.versions, ("AVAILABLE", ""))
        order = sorted(states, key=lambda x: (x not in served.versions, -x))
        return [
            {
                "version": str(x),
                "state": states[x][0],
                "status": {
                    "error_code": "UNKNOWN" if states[x][1] else "OK",
                    "error_message": states[x][1],
                },
            }
            for x in order
            if number in (None, x)
        ]

    def update(self, settings: ModelSettings, is_stopping: Callable[[], bool]) -> None:
        """Load what the policy asks for, and then switch. The last version is never dropped."""
        try:
            folders = version_folders(settings.base_path)
        except OSError as error:
            return self._warn(f"cannot read {settings.base_path}: {error.strerror}")
        self._broken = {number: x for number, x in self._broken.items() if number in folders}
        before, chosen = self._served.versions, dict[int, Version]()
        for number in sorted(folders, reverse=True):
            if is_stopping():
                return
            allowed = settings.specific is None or number in settings.specific
            is_wanted = allowed and len(chosen) != settings.latest
            if is_wanted and (version := self._version(number, folders[number])):
                chosen[number] = version
        if not chosen:
            goes_on = ", so the one that is loaded stays" * bool(before)
            return self._warn(f"there is no version to serve in {settings.base_path}{goes_on}")
        latest, labels = chosen[max(chosen)], dict(settings.labels)
        # A label that is moved to a broken or absent version keeps the one that it has.
        staying = {
            label: old
            for label, old in self._served.labels.items()
            if old in before and labels.get(label, old) not in (old, *chosen)
        }
        labels |= staying
        chosen = {number: before[number] for number in staying.values()} | chosen
        self._last_warning = ""
        for number in before.keys() - chosen.keys():
            self._note(number, "END")
        self._served = _Served(chosen, labels, latest)
        self.metrics.version.set(latest.number)
        if chosen != before:
            log.info("%s: serving version %s", self.name, ", ".join(map(str, chosen)))

    def _warn(self, message: str) -> None:
        if message != self._last_warning:
            log.warning("%s: %s", self.name, message)
        self._last_warning = message

    def _note(self, number: int, state: str, error: str = "") -> None:
        others = [x for x in self._others.items() if x[0] != number]
        self._others = dict([*others[-_MOST_REMEMBERED:], (number, (state, error))])

    def _version(self, number: int, folder: Path) -> Version | None:
        """As its files are now, if they can be loaded, and otherwise as it is being served."""
        fingerprint, served = _fingerprint(folder), self._served.versions.get(number)
        if served and served.fingerprint == fingerprint:
            return served
        files = fingerprint, _permissions(fingerprint)
        if self._broken.get(number) == files:
            return served
        self._note(number, "LOADING")
        try:
            return self._load(number, folder, fingerprint)
        except Exception as error:
            self._broken[number] = files
            self._note(number, "END", cause_of(error))
            self.metrics.count_load("failed")
            log.error("%s: version %d failed to load: %s", self.name, number, cause_of(error))
            return served

    def _load(self, number: int, folder: Path, fingerprint: Fingerprint) -> Version:
        start, endpoints = time.perf_counter(), load_endpoints(folder)
        if _fingerprint(folder) != fingerprint:
            raise OSError(f"the files in {folder} changed while they were read")
        for name, endpoint in endpoints.items():
            if self._warm_up:
                endpoint.warm_up()
            if self._scheduler.batching and endpoint.why_alone:
                log.info("%s: %s is not batched: it %s", self.name, name, endpoint.why_alone)
        self._broken.pop(number, None)
        self.metrics.count_load("loaded")
        log.info("%s: loaded version %d in %.2f s", self.name, number, time.perf_counter() - start)
        return Version(
            number, fingerprint, endpoints, self._scheduler.lanes(endpoints, self.metrics)
        )


def not_found(model: str, number: int | None) -> RequestError:
    wanted = f"Latest({model})" if number is None else f"Specific({model}, {number})"
    return RequestError(f"Servable not found for request: {wanted}", HTTPStatus.NOT_FOUND)
