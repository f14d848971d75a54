"""The output folder of a run: a model folder with the best weights so far, and the run's state in `training/`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor

from cutline.checksums import CHECKSUMS, checksums_of, seal
from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import locked, remove, remove_partials, sync, written_aside
from cutline.folder.config import config_from
from cutline.folder.model_folder import CARD, CONFIG, GRAPH_NAMES, GRAPHS, TOKENIZER, WEIGHTS, ModelFolder
from cutline.model.whole import Model
from cutline.training.card import model_card
from cutline.training.checkpoint import Checkpoint, Progress
from cutline.training.log import BOARD, CURVES, LOG

_IGNORED = ".gitignore"  # Uploads to the hub honour it.


class Output:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / "training"
        self.checkpoint = self.state / "checkpoint.safetensors"

    def require_ours(self) -> None:
        """The checkpoint is the first thing that a run writes, so anything here without one is someone else's."""
        if self.checkpoint.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(not p.name.startswith(".") for p in self.path.iterdir() if p != self.state):
            raise CutlineError(
                f"{self.path} is not empty and holds no run to continue; choose another --output "
                f"(to fine-tune a model that is there, add --from {self.path})"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.state.mkdir(parents=True, exist_ok=True)
        with locked(self.state / ".lock", f"another run is training into {self.path}"):
            for folder in (self.path, self.state):
                remove_partials(folder, older_than=0)
            yield

    def trained_so_far(self) -> Progress | None:
        """None until the run has saved a step."""
        progress = Checkpoint.read(self.checkpoint, tensors=False).progress if self.checkpoint.exists() else None
        return progress if progress and (progress.step or progress.done) else None

    def forget_untrained_run(self) -> None:
        """A run that saved no step has nothing to lose, and must not stand in the way of a corrected command."""
        if self.checkpoint.exists() and not self.trained_so_far():
            for folder in (GRAPHS, BOARD):
                shutil.rmtree(self.path / folder, ignore_errors=True)
            for name in (CONFIG, WEIGHTS, TOKENIZER, CHECKSUMS, CARD, LOG, CURVES):
                (self.path / name).unlink(missing_ok=True)
            self.checkpoint.unlink()

    @property
    def has_model(self) -> bool:
        return (self.path / CONFIG).exists()

    @property
    def lost_weights(self) -> bool:
        return self.has_model and not (self.path / WEIGHTS).exists()

    def copy_model(self, start: ModelFolder) -> None:
        if start.has_graphs:  # They hold no weights, so they also fit all that is trained from this model.
            with self._new_graphs() as aside:
                aside.mkdir()
                for name in GRAPH_NAMES:
                    shutil.copyfile(start.graph(name), aside / start.graph(name).name)
        self._replace_model({name: (start.path / name).read_bytes() for name in (WEIGHTS, TOKENIZER, CONFIG)})

    def write_model(self, weights: Mapping[str, Tensor], progress: Progress) -> None:
        dtype = getattr(torch, progress.settings["storage"])
        stored = {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in weights.items()}
        words = {TOKENIZER: progress.tokenizer.encode()} if progress.tokenizer else {}
        self._replace_model({WEIGHTS: save(stored), **words, CONFIG: config_from(progress.config).to_json()})
        self.write_card(progress)

    def write_card(self, progress: Progress) -> None:
        self._replace({CARD: model_card(self.path.resolve().name, progress).encode(errors="replace")})
        if not (self.path / _IGNORED).exists():
            self._replace({_IGNORED: f"/{self.state.name}/\n/{BOARD}/\n.*.partial\n".encode()})

    def add_graphs(self) -> None:
        if (self.path / GRAPHS).exists() or not (self.path / TOKENIZER).exists():
            return
        folder = ModelFolder(self.path)
        if folder.config.backbone:
            from cutline.inference.graphs import NoGraph, provide_graphs

            try:
                with self._new_graphs() as aside:
                    provide_graphs(Model.read(folder), aside)
            except NoGraph as error:
                say(f"{error}, so this model will run on torch.")

    @contextmanager
    def _new_graphs(self) -> Iterator[Path]:
        with written_aside(self.path / GRAPHS, durable=True) as aside:
            yield aside
            seal(aside)

    def _replace_model(self, files: Mapping[str, bytes]) -> None:
        self._replace({**files, CHECKSUMS: checksums_of(files)})

    def _replace(self, files: Mapping[str, bytes]) -> None:
        """All are written before any is renamed, and the last named is renamed last."""
        with ExitStack() as renames:
            for name, content in reversed(list(files.items())):
                aside = renames.enter_context(written_aside(self.path / name))
                aside.write_bytes(content)
                sync(aside)
            if CHECKSUMS in files:  # A kill between the renames must not make good weights look damaged.
                remove(self.path / CHECKSUMS)
