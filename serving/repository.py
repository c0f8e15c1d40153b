"""All the models of a server, and the thread that watches their folders."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import threading
import time
import weakref
from collections.abc import Mapping

from graphkiln.formats.saved_model.folder import is_saved_model
from graphkiln.serving.config_files import read_models
from graphkiln.serving.endpoint import Endpoint
from graphkiln.serving.errors import SetupError
from graphkiln.serving.lanes import Scheduler
from graphkiln.serving.loading import model_files
from graphkiln.serving.metrics import Metrics, ModelMetrics
from graphkiln.serving.settings import Settings
from graphkiln.serving.versions import Model, log, version_folders


class Repository:
    def __init__(self, settings: Settings, scheduler: Scheduler, metrics: Metrics) -> None:
        self.models: Mapping[str, Model] = {}
        self.stopping = threading.Event()
        self._settings = settings
        self._wanted = settings.models
        self._scheduler = scheduler
        self._metrics = metrics
        self._config_problem = ""
        self._alive: weakref.WeakSet[Endpoint] = weakref.WeakSet()
        self._may_hold_garbage = False
        self._thread = threading.Thread(target=self._watch, name="graphkiln-watch", daemon=True)

    def start(self) -> None:
        """Load what is there. A model with no version yet is waited for, if it can still come."""
        for model in self._wanted:
            path = model.base_path
            if not version_folders(path) and (is_saved_model(path) or model_files(path)):
                raise SetupError(
                    f"{path} holds a model, where numbered version folders are expected. "
                    f"Move the model into {path / '1'}."
                )
        self._update()
        if self._settings.poll_period or self._settings.config_period:
            self._thread.start()
        elif empty := [name for name, model in self.models.items() if not model.versions]:
            raise SetupError(f"the model {empty[0]} has no version that can be served")

    def has_stopped(self, seconds: float) -> bool:
        """A version that is being compiled holds the thread up."""
        self.stopping.set()
        if self._thread.is_alive():
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _watch(self) -> None:
        poll, reread = self._settings.poll_period, self._settings.config_period
        polled = read = time.monotonic()
        while not self.stopping.wait(min(filter(None, (poll, reread)))):
            now, wanted = time.monotonic(), self._wanted
            try:
                if reread and now - read >= reread:
                    read = now
                    self._read_config()
                if self._wanted != wanted or (poll and now - polled >= poll):
                    polled = now
                    self._update()
                self._free_memory()
            except Exception:
                log.exception("the models could not be updated")

    def _read_config(self) -> None:
        assert self._settings.config_file is not None
        try:
            self._wanted, self._config_problem = read_models(self._settings.config_file), ""
        except SetupError as error:
            if str(error) != self._config_problem:
                log.error("the configuration stays as it was: %s", error)
            self._config_problem = str(error)

    def _update(self) -> None:
        before = self._in_service()
        for name in (model.name for model in self._wanted if model.name not in self.models):
            metrics, warm_up = ModelMetrics(self._metrics, name), self._settings.warm_up
            new = Model(name, self._scheduler, metrics, warm_up=warm_up)
            self.models = {**self.models, name: new}
        for settings in self._wanted:
            self.models[settings.name].update(settings, self.stopping.is_set)
        self.models = {model.name: self.models[model.name] for model in self._wanted}
        self._may_hold_garbage |= before != self._in_service()
        self._alive.update(self._in_service())

    def _in_service(self) -> set[Endpoint]:
        versions = (
            version for model in self.models.values() for version in model.versions.values()
        )
        return {endpoint for version in versions for endpoint in version.endpoints.values()}

    def _free_memory(self) -> None:
        """Graphs and code are in cycles, which are garbage once their last request has ended."""
        if self._may_hold_garbage:
            self._may_hold_garbage = len(self._alive) > len(self._in_service())
            gc.collect()
            # The C library would keep what compiling has used. Only glibc has this.
            with contextlib.suppress(AttributeError):
                ctypes.CDLL(None).malloc_trim(0)
