"""Taking a model folder that only the driver has to the workers' machines."""

from pathlib import Path

from cutline.checksums import cached
from cutline.files import key_of, sha256_of
from cutline.folder.model_folder import CONFIG, GRAPHS, TOKENIZER, WEIGHTS


def packed(folder: Path) -> dict[str, bytes]:
    """Only what captioning reads: the output of training also holds a large checkpoint."""
    patterns = CONFIG, WEIGHTS, TOKENIZER, "*.onnx*", f"{GRAPHS}/*.onnx*"
    files = sorted(file for pattern in patterns for file in folder.glob(pattern))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def unpacked(files: dict[str, bytes]) -> Path:
    """A folder in this machine's cache, which its workers share."""

    def unpack(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return cached("bulk-models", key_of({name: sha256_of(content) for name, content in files.items()}), unpack)
