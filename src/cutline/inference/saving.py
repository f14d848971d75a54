"""New folders: an imported checkpoint, and a self-contained export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from cutline.checksums import seal
from cutline.errors import CutlineError, require_extra
from cutline.files import locked, written_aside
from cutline.folder.card import card_head
from cutline.folder.model_folder import CARD, CONFIG, GRAPH_NAMES, GRAPHS, TOKENIZER, WEIGHTS, ModelFolder
from cutline.inference.binding import bind, save_bound

if TYPE_CHECKING:
    from cutline.model.whole import AnyModel, Model

# What export_graphs makes of the published captioners. That takes minutes, and holds no weights.
_GRIT_GRAPHS = Path(__file__).with_name("grit_graphs")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes `path`. Nothing is ever overwritten."""
    path = path.resolve()

    def require_free() -> None:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CutlineError(f"{path} is not empty; choose another --output")

    require_free()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with locked(lock, f"another run is writing {path}"):
        try:
            with written_aside(path, durable=True, alone=True) as aside:
                aside.mkdir()
                yield aside
                require_free()
                if path.exists():
                    path.rmdir()
        finally:
            with suppress(PermissionError):  # Windows keeps an open file, and removes this one on release.
                lock.unlink(missing_ok=True)


def save_imported(model: "AnyModel", source: str, folder: Path) -> None:
    from safetensors.torch import save_file

    from cutline.inference.graphs import provide_graphs
    from cutline.model.grit_import import is_published_shape
    from cutline.model.whole import Model

    (folder / CONFIG).write_bytes(model.config.to_json())
    try:
        save_file({name: weight.contiguous() for name, weight in model.weights().items()}, folder / WEIGHTS)
    except SafetensorError as error:  # What it makes of a full disk.
        raise OSError(str(error)) from error
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)
    card = card_head("GRIT", "image-to-text" if isinstance(model, Model) else "object-detection")
    card.append(f"GRIT (Nguyen, Suganuma and Okatani, 2022), imported from `{source}`, whose terms apply.\n")
    (folder / CARD).write_text("\n".join(card), encoding="utf-8", errors="replace")
    if isinstance(model, Model):
        (folder / TOKENIZER).write_text(model.vocabulary.to_json(), encoding="utf-8")
    seal(folder)
    if isinstance(model, Model):  # Graphs are sealed apart, since a model also runs without them.
        (_copy_published_graphs if is_published_shape(model.config) else provide_graphs)(model, folder / GRAPHS)
        seal(folder / GRAPHS)


def _copy_published_graphs(model: "Model", folder: Path) -> None:
    folder.mkdir()
    for name in GRAPH_NAMES:
        variant = "-slots" if name == "encoder" and model.config.architecture.memory_slots else ""
        shutil.copyfile(_GRIT_GRAPHS / f"{name}{variant}.onnx", folder / f"{name}.onnx")


def save_export(source: ModelFolder, folder: Path) -> None:
    source.require_backbone()
    with TemporaryDirectory(dir=folder) as scratch:
        if not source.has_graphs:
            require_extra("torch", "exporting a model without graphs", "torch", "timm", "onnxscript")
            from cutline.inference.graphs import provide_graphs
            from cutline.model.whole import Model

            source = source.with_graphs(Path(scratch, GRAPHS))
            provide_graphs(Model.read(source), source.graphs)
        for name in GRAPH_NAMES:
            save_bound(bind(source, name, None), folder / f"{name}.onnx")
    for name in (CONFIG, TOKENIZER, CARD):
        if (source.path / name).exists():
            shutil.copyfile(source.path / name, folder / name)
    for path in folder.glob("*.data"):  # onnx makes them for their owner alone.
        shutil.copymode(folder / CONFIG, path)
    seal(folder)
