"""TensorFlow Serving's configuration files, which are in protobuf's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from graphkiln.formats.errors import FormatError
from graphkiln.formats.limits import MB, read_file
from graphkiln.ir.extras import optional
from graphkiln.serving.errors import SetupError
from graphkiln.serving.settings import METRICS_PATHS, Batching, ModelSettings

T = TypeVar("T")

# The type of each field of each message. One in a list is repeated.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "Int64Value": {"value": "int64"},
    "BoolValue": {"value": "bool"},
    "StringValue": {"value": "string"},
    "BatchingParameters": {
        "max_batch_size": "Int64Value",
        "batch_timeout_micros": "Int64Value",
        "max_enqueued_batches": "Int64Value",
        "num_batch_threads": "Int64Value",
        "max_execution_batch_size": "Int64Value",
        "enable_large_batch_splitting": "BoolValue",
        "thread_pool_name": "StringValue",
        "allowed_batch_sizes": ["int64"],
        "pad_variable_length_inputs": "bool",
    },
    "ModelServerConfig": {"model_config_list": "ModelConfigList"},
    "ModelConfigList": {"config": ["ModelConfig"]},
    "ModelConfig": {
        "name": "string",
        "base_path": "string",
        "model_platform": "string",
        "model_type": "ModelType",
        "model_version_policy": "VersionPolicy",
        "version_labels": ["Label"],
        "logging_config": "LoggingConfig",
    },
    "VersionPolicy": {"latest": "Latest", "all": "All", "specific": "Specific"},
    "Latest": {"num_versions": "uint32"},
    "All": {},
    "Specific": {"versions": ["int64"]},
    "Label": {"key": "string", "value": "int64"},
    "LoggingConfig": {"log_collector_config": "LogCollector", "sampling_config": "Sampling"},
    "LogCollector": {"type": "string", "filename_prefix": "string"},
    "Sampling": {"sampling_rate": "double", "attributes": "int32"},
    "MonitoringConfig": {"prometheus_config": "PrometheusConfig"},
    "PrometheusConfig": {"enable": "bool", "path": "string"},
}
_MODEL_TYPES = ("MODEL_TYPE_UNSPECIFIED", "TENSORFLOW", "OTHER")


def _protobuf(module: str) -> Any:
    return optional(f"google.protobuf.{module}", "serve", "Reading a configuration file")


@cache
def _classes() -> Any:
    file = _protobuf("descriptor_pb2").FileDescriptorProto(name="serving.proto")
    values = [{"name": name, "number": number} for number, name in enumerate(_MODEL_TYPES)]
    file.enum_type.add(name="ModelType", value=values)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, declared) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            is_repeated = isinstance(declared, list)
            type_ = declared if isinstance(declared, str) else declared[0]
            field.label = field.LABEL_REPEATED if is_repeated else field.LABEL_OPTIONAL
            if type_[0].isupper():
                field.type = field.TYPE_MESSAGE if type_ in _MESSAGES else field.TYPE_ENUM
                field.type_name = f".{type_}"
            else:
                field.type = getattr(field, f"TYPE_{type_.upper()}")
    return _protobuf("message_factory").GetMessages([file])


def _read(path: Path, kind: str, interpret: Callable[[Any], T]) -> T:
    text_format = _protobuf("text_format")
    try:
        text = read_file(path, MB)
        return interpret(text_format.Parse(text.decode(), _classes()[kind]()))
    except FormatError as error:
        raise SetupError(str(error)) from None
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except (text_format.ParseError, UnicodeError) as error:
        raise SetupError(f"{path}: it is no {kind} in text format: {error!s:.400}") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None


def read_models(path: Path) -> tuple[ModelSettings, ...]:
    def interpret(message: Any) -> tuple[ModelSettings, ...]:
        if not message.HasField("model_config_list"):
            raise SetupError("it has no model_config_list")
        models = tuple(map(_model, message.model_config_list.config))
        counts = Counter(model.name for model in models)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise SetupError(f"it lists the model {twice[0]} twice")
        return models

    return _read(path, "ModelServerConfig", interpret)


def _model(config: Any) -> ModelSettings:
    if not (config.name and config.base_path):
        raise SetupError("each config needs a name and a base_path")
    labels = {label.key: label.value for label in config.version_labels}
    model = ModelSettings(config.name, Path(config.base_path), labels=labels).checked()
    policy = config.model_version_policy
    if len(policy.ListFields()) > 1:
        raise SetupError(f"the model {model.name} has more than one version policy")
    if policy.HasField("specific"):
        if not policy.specific.versions:
            raise SetupError(f"the specific policy of the model {model.name} lists no versions")
        return model._replace(latest=None, specific=frozenset(policy.specific.versions))
    return model._replace(
        latest=None if policy.HasField("all") else policy.latest.num_versions or 1
    )


def read_batching(path: Path) -> Batching:
    def interpret(message: Any) -> Batching:
        def given(name: str, least: int = 1) -> int | None:
            if not message.HasField(name):
                return None
            if (value := int(getattr(message, name).value)) < least:
                raise SetupError(f"{name} must be at least {least}, not {value}")
            return value

        rows, batches = given("max_batch_size") or Batching().largest, given("max_enqueued_batches")
        return Batching(
            min(rows, given("max_execution_batch_size") or rows),
            (given("batch_timeout_micros", 0) or 0) / 1e6,
            batches and batches * rows,
            given("num_batch_threads"),
        )

    return _read(path, "BatchingParameters", interpret)


def read_metrics_paths(path: Path) -> tuple[str, ...]:
    def interpret(message: Any) -> tuple[str, ...]:
        config = message.prometheus_config
        if config.path and (not config.path.startswith("/") or "{" in config.path):
            raise SetupError(f"the path {config.path!r} must start with / and hold no braces")
        paths = (config.path,) if config.path else METRICS_PATHS
        return paths if config.enable else ()

    return _read(path, "MonitoringConfig", interpret)
