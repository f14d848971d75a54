"""Everything a run needs in order to continue, in one safetensors file. No pickles."""

import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from cutline.checksums import crc_of
from cutline.errors import CutlineError
from cutline.files import written_aside
from cutline.training.scores import Scores

FORMAT_VERSION = 2
_GROUPS = ("weights", "best", "optimizer")


class Progress(msgspec.Struct):
    settings: dict[str, Any]  # The recipe, by dotted key.
    data_digest: str
    config: dict[str, Any]  # The table of config.json.
    tokenizer: str  # Empty for a detector.
    new_tokens: int = 0
    done: list[str] = []  # The stages that are complete.
    stage: str | None = None  # The stage under way.
    step: int = 0  # Steps made in it.
    before: Scores | None = None  # Of the starting model.
    floor: Scores | None = None  # Of the weights that this stage began with.
    best: Scores | None = None
    best_at: str | None = None  # The stage and step of the best weights; None while they are the starting model's.
    log: list[dict[str, Any]] = []
    sums: dict[str, float] = {}  # Of the figures of the steps since the last row of the log.
    summed: int = 0  # How many steps those are.
    finished: bool = False


@dataclass
class Checkpoint:
    progress: Progress
    weights: dict[str, Tensor]  # Empty between stages, since each begins with the best.
    best: dict[str, Tensor]
    optimizer: dict[str, Tensor] = field(default_factory=dict)

    def write(self, path: Path) -> None:
        tensors = {
            f"{group}.{name}": tensor.detach().cpu().contiguous()
            for group in _GROUPS
            for name, tensor in getattr(self, group).items()
        }
        progress = msgspec.json.encode(self.progress)
        metadata = {"format_version": str(FORMAT_VERSION), "progress": progress.decode()}
        metadata |= {"progress_crc32": crc_of(progress), "tensors_crc32": _crc_of_tensors(tensors)}
        with written_aside(path, durable=True) as aside:
            aside.write_bytes(save(tensors, metadata))

    @classmethod
    def read(cls, path: Path, *, tensors: bool = True) -> Self:
        groups: dict[str, dict[str, Tensor]] = {group: {} for group in _GROUPS}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if int(metadata["format_version"]) > FORMAT_VERSION:
                    raise CutlineError(f"{path} was written by a newer cutline; upgrade cutline to continue this run")
                stored = {key: file.get_tensor(key).clone() for key in (file.keys() if tensors else ())}
            found = {"progress_crc32": crc_of(metadata["progress"].encode())}
            found |= {"tensors_crc32": _crc_of_tensors(stored)} if tensors else {}
            if any(metadata.get(name, crc) != crc for name, crc in found.items()):  # Earlier releases wrote none.
                raise ValueError("its checksum differs")
            for key, tensor in stored.items():
                group, _, name = key.partition(".")
                groups[group][name] = tensor
            return cls(msgspec.json.decode(metadata["progress"], type=Progress), **groups)
        except (SafetensorError, KeyError, ValueError, msgspec.DecodeError) as error:
            raise CutlineError(
                f"{path} is damaged ({error}), so this run cannot continue; "
                "to go on from its best weights, train --from this folder into a new one"
            ) from error


def _crc_of_tensors(tensors: dict[str, Tensor]) -> str:
    crc = 0
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
