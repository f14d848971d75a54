"""ONNX Runtime sessions for a model's graphs. The first use prepares them; later ones load them from the cache."""

import os
import platform
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy._core._multiarray_umath import __cpu_features__ as cpu_features

from cutline import __version__
from cutline.checksums import cached
from cutline.errors import CutlineError
from cutline.files import key_of, sha256_of
from cutline.folder.model_folder import ModelFolder

# ONNX Runtime reports to its makers unless told not to: on Linux before it is imported, on Windows after.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

onnxruntime.disable_telemetry_events()

_MODEL = "model.onnx"


def int8_pair_limit() -> int:
    """Without VNNI, x86 adds neighbouring products in 16 bits, so two weights may sum to 128 once they are rounded."""
    overflows = cpu_features.get("SSE2") and not cpu_features.get("AVX512VNNI")
    return 127 if overflows else 2 * 127


def prepared_graph(folder: ModelFolder, name: str, *, int8: bool, attention: bool = False) -> Path:
    """With `attention`, the decoder gives the weights of its cross-attentions in place of its usual outputs."""
    folder.require_unchanged()  # Or another model's graph could meet this one's cached weights.
    limit = int8_pair_limit() if int8 else None
    from_hub = name == "backbone" and not folder.holds_backbone  # Then every model over it shares one engine.
    weights = folder.require_backbone().weights if from_hub else folder.weights_sha256
    graph = folder.graph(name)
    if not graph.is_file():
        raise CutlineError(f"{graph} is missing; restore it, or delete {graph.parent} to run on torch")
    versions = __version__, onnxruntime.__version__, platform.machine()
    key = key_of(sha256_of(graph), weights, limit, attention, versions)
    return cached("engines", key, partial(_prepare, folder, name, limit, attention))


def open_session(prepared: Path, threads: int, *, spin: bool = False) -> onnxruntime.InferenceSession:
    """Threads that `spin` between operators start on the next one sooner, but keep other work from their cores."""
    options = _options(threads)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.intra_op.spin_duration_us", "200")
    options.add_session_config_entry("session.force_spinning_stop", "1")  # As soon as a run ends.
    return onnxruntime.InferenceSession(prepared / _MODEL, options, providers=["CPUExecutionProvider"])


def _prepare(folder: ModelFolder, name: str, int8_limit: int | None, attention: bool, prepared: Path) -> None:
    from cutline.inference.binding import bind, save_bound

    prepared.mkdir()
    with TemporaryDirectory(dir=prepared) as scratch:
        save_bound(bind(folder, name, int8_limit, attention=attention), Path(scratch, _MODEL))
        options = _options(threads=1)
        # The level above this one lays weights out for one kind of CPU, and a cache may be shared by several.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(prepared / _MODEL)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
        options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            onnxruntime.InferenceSession(Path(scratch, _MODEL), options, providers=["CPUExecutionProvider"])
            open_session(prepared, threads=1)  # ONNX Runtime does not notice every write that fails.
        except Exception as error:  # Its errors share no narrower base class.
            Path(scratch, "probe").write_bytes(bytes(1 << 16))  # Nor do they tell of a full disk, as this will.
            raise CutlineError(f"cannot prepare the {name} of {folder.path}: {error}") from error


def _options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # It keeps a plan for every shape it meets, and a search meets many.
    return options
