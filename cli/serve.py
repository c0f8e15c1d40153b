"""`graphkiln serve`, with the flags of TensorFlow Serving."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphkiln.cli.errors import InputError
from graphkiln.ir.extras import optional
from graphkiln.serving import config_files
from graphkiln.serving.errors import SetupError
from graphkiln.serving.settings import METRICS_PATHS, Batching, Limits, ModelSettings, Settings

_PACKAGES = ("starlette", "uvicorn", "httptools", "orjson", "prometheus_client")
# They are about gRPC, devices or TensorFlow's own workings, and no answer depends on them.
_IGNORED = """
    port grpc_socket_path grpc_channel_arguments grpc_max_threads saved_model_tags
    allow_version_labels_for_unavailable_models num_load_threads num_unload_threads
    max_num_load_retries load_retry_interval_micros flush_filesystem_caches
    tensorflow_session_parallelism tensorflow_session_config_file tensorflow_inter_op_parallelism
    per_process_gpu_memory_fraction num_request_iterations_for_warmup prefer_tflite_model
    remove_unused_fields_from_bundle_metagraph num_tflite_pools num_tflite_interpreters_per_pool
    enable_signature_method_name_check xla_cpu_compilation_enabled enable_profiler
    xla_gpu_compilation_enabled use_tflite_model platform_config_file skip_initialize_tpu
    thread_pool_factory_config_file enable_grpc_healthcheck_service
    enable_serialization_as_tensor_content
""".split()  # noqa: SIM905

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _flag(name: str, type_: Any, default: Any, meaning: str, **options: Any) -> _Decorator:
    """It may be spelled with hyphens too."""
    names = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
    shown = default not in (None, "")
    return click.option(
        *names, name, type=type_, default=default, help=meaning, show_default=shown, **options
    )


def _switch(name: str, default: bool, meaning: str) -> _Decorator:
    """Alone it means true, and it also takes `=true` and `=false`."""
    return _flag(name, click.BOOL, default, meaning, is_flag=False, flag_value=True)


def _ignored_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for name in _IGNORED:
        command = click.option(f"--{name}", is_flag=False, flag_value="true", hidden=True)(command)
    return command


# Launch scripts say "never" with a negative number, or with the largest of 32 bits.
_SECONDS, _MILLISECONDS = click.FloatRange(0, 2**31, clamp=True), click.IntRange(0, 2**63)
_COUNT = click.IntRange(1)


@click.command()
@_flag("model_name", str, "default", "The model's name in URLs.")
@_flag("model_base_path", str, "", "The folder of its numbered version folders.", metavar="DIR")
@_flag("model_config_file", str, "", "Lists models, in the place of those two.", metavar="FILE")
@_flag("model_config_file_poll_wait_seconds", _SECONDS, 0, "Between reads of that file; 0 is once.")
@_flag("file_system_poll_wait_seconds", _SECONDS, 1, "Between looks for versions; 0 is once.")
@_flag("host", str, "127.0.0.1", "The address to listen on; 0.0.0.0 is all.")
@_flag("rest_api_port", click.IntRange(0, 65535), 8501, "With 0, the system picks one.")
@_switch("enable_batching", False, "Merge concurrent requests.")
@_flag("batching_parameters_file", str, "", "Batch size, delay and threads.", metavar="FILE")
@_flag("monitoring_config_file", str, "", "The path of the Prometheus page.", metavar="FILE")
@_flag("max_request_bytes", _COUNT, Limits().body_bytes, "A larger body gets a 413.")
@_flag("max_queued_requests", _COUNT, Limits().waiting_requests, "One more gets a 503.")
@_flag("rest_api_timeout_in_ms", _MILLISECONDS, 30000, "Then a 504; 0 is never.")
@_flag("max_idle_seconds", _COUNT, Limits().idle, "Then a connection is closed.")
@_flag("rest_api_num_threads", _COUNT, Limits().threads, "Calls of one signature at a time.")
@_flag("tensorflow_intra_op_parallelism", click.IntRange(0), 0, "Threads in a call; 0 is all.")
@_switch("enable_model_warmup", True, "Call a version on zeros before it is served.")
@_switch("rest_api_enable_cors_support", False, "Let pages from any origin call the server.")
@click.option("--ssl_config_file", hidden=True)
@_ignored_flags
def serve(**flags: Any) -> None:
    """Serve models over TensorFlow Serving's REST protocol."""
    for package in _PACKAGES:
        optional(package, "serve", "graphkiln serve")
    from graphkiln.serving import server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    server.log.setLevel(logging.INFO)
    for name in filter(flags.get, _IGNORED):
        server.log.info("--%s has no meaning here, and is ignored", name)
    if flags["batching_parameters_file"] and not flags["enable_batching"]:
        server.log.warning("--batching_parameters_file is ignored without --enable_batching")
    if threads := flags["tensorflow_intra_op_parallelism"]:
        os.environ["GRAPHKILN_THREADS"] = str(threads)
    try:
        server.serve(_settings(flags))
    except SetupError as error:
        raise InputError(str(error)) from None


def _settings(flags: dict[str, Any]) -> Settings:
    # Launch scripts pass an empty string for a file that they do not have.
    if flags["ssl_config_file"]:
        raise SetupError(
            "there is no TLS, so --ssl_config_file cannot be used: put a proxy in front"
        )
    config, batching_file, monitoring, base_path = (
        Path(flags[name]) if flags[name] else None
        for name in (
            "model_config_file",
            "batching_parameters_file",
            "monitoring_config_file",
            "model_base_path",
        )
    )
    if config:
        models = config_files.read_models(config)
    elif base_path:
        models = (ModelSettings(flags["model_name"], base_path).checked(),)
    else:
        raise SetupError("give --model_base_path, with --model_name, or --model_config_file")
    batching = None
    if flags["enable_batching"]:
        batching = config_files.read_batching(batching_file) if batching_file else Batching()
    return Settings(
        models=models,
        host=flags["host"],
        port=flags["rest_api_port"],
        limits=Limits(
            body_bytes=flags["max_request_bytes"],
            waiting_requests=flags["max_queued_requests"],
            timeout=flags["rest_api_timeout_in_ms"] / 1000 or None,
            threads=flags["rest_api_num_threads"],
            idle=flags["max_idle_seconds"],
        ),
        batching=batching,
        poll_period=flags["file_system_poll_wait_seconds"],
        config_file=config,
        config_period=flags["model_config_file_poll_wait_seconds"] if config else 0,
        metrics_paths=config_files.read_metrics_paths(monitoring) if monitoring else METRICS_PATHS,
        warm_up=flags["enable_model_warmup"],
        cors=flags["rest_api_enable_cors_support"],
    )
