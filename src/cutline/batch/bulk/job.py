"""One bulk run: list what is left to do, share it out, and gather the rows."""

import os
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import ray
from pyarrow.fs import FileSystem

from cutline.batch.bulk.cluster import Placement, connected
from cutline.batch.bulk.deaths import Deaths
from cutline.batch.bulk.parts import SCHEMA, open_parts
from cutline.batch.bulk.places import Place
from cutline.batch.bulk.shipping import packed
from cutline.batch.bulk.worker import REFUSAL, Worker
from cutline.batch.names import quote_name
from cutline.batch.run import Tally
from cutline.console import progress
from cutline.errors import CutlineError, UsageError
from cutline.files import key_of
from cutline.folder.model_folder import ModelName, open_models
from cutline.inference.captioner import Captioner, Decoding

_FEWEST_IN_TASK, _MOST_IN_TASK = 16, 512
_TASKS_FOR_EACH_WORKER = 8  # At least, so that workers finish at nearly the same time.


def caption_bulk(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    model: ModelName | Sequence[ModelName] = None,
    *,
    address: str | None = None,
    filesystem: FileSystem | None = None,
    precision: str = "auto",
    device: str = "auto",
    accelerate: str = "off",
    beam: int | None = None,
    no_repeat_ngram: int = 0,
    collapse_repeats: bool = False,
) -> Tally:
    """Give every image below `source` one row in the Parquet folder `output`. A rerun continues, and retries failures.

    Each is a folder or a URI, and `filesystem` opens the URIs. `address` is a Ray cluster's; without it, this
    machine alone works.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"Ray gives each worker its GPU, so the device must be auto, cpu or cuda, got {device!r}")
    folders = open_models(model)
    captioner = Captioner(folders, precision, "cpu", accelerate)  # Checks the model and the options; no engine starts.
    decoding = Decoding(
        beam=captioner.beam if beam is None else beam,
        no_repeat_ngram=no_repeat_ngram,
        collapse_repeats=collapse_repeats,
    )
    captioner.caption_many([], **decoding)
    if device == "auto" and (precision == "int8" or any(folder.exported for folder in folders)):
        device = "cpu"
    elif device == "auto" and accelerate != "off":
        device = "cuda"

    images, results = Place.named(source, filesystem), Place.named(output, filesystem)
    paths = pa.array(map(quote_name, images.pictures()), pa.large_string())
    if not len(paths):
        raise CutlineError(f"found no images in {images}")
    with open_parts(results, key_of(captioner.fingerprint, str(images), decoding)) as parts:
        left = paths.filter(pc.invert(pc.is_in(paths, parts.captioned())))
        tally = Tally(kept=len(paths) - len(left))
        if not len(left):
            parts.forget_failures()
            return tally
        with connected(address), progress("Captioning", len(left)) as advance:
            placement = Placement.over([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
            models = [ray.put(packed(folder.path)) for folder in folders]
            device = device if placement.gpus else "cpu"
            worker = (images, models, captioner.fingerprint, precision, device, decoding, Deaths(), accelerate)
            parts.forget_failures()  # Not sooner: a wrong address must not cost their rows.
            for rows in _captioned(left, worker, placement):
                parts.add(rows)
                tally.captioned += rows["error"].null_count
                tally.failed += rows["caption"].null_count
                tally.cut_off += pc.sum(rows["cut_off"], min_count=0).as_py()
                advance(len(rows))
    return tally


def _captioned(paths: pa.Array, worker_arguments: tuple[object, ...], placement: Placement) -> Iterator[pa.Table]:
    size = min(max(len(paths) // (placement.workers * _TASKS_FOR_EACH_WORKER), _FEWEST_IN_TASK), _MOST_IN_TASK)
    tasks = [pa.table({"path": paths[start : start + size]}) for start in range(0, len(paths), size)]
    dataset = ray.data.from_arrow(tasks)
    dataset.context.enable_progress_bars = False
    results = dataset.map_batches(
        Worker,
        fn_constructor_args=worker_arguments,
        batch_size=size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=min(placement.workers, len(tasks))),
        num_cpus=placement.cpus,
        num_gpus=placement.gpus,
    )
    tables: Iterable[pa.Table] = results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    try:
        for rows in tables:
            if REFUSAL in rows.column_names:
                raise CutlineError(pc.drop_null(rows[REFUSAL])[0].as_py())
            yield rows.cast(SCHEMA)
    except ray.exceptions.RayError as error:
        raise CutlineError(f"Ray gave up; the rows so far are saved, and a rerun continues them: {error}") from error
