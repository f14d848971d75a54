"""Pretrained weights from the Hugging Face hub: downloaded once, then read with no network call."""

from pathlib import Path

from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import sha256_of
from cutline.folder.config import HubFile


def fetch(repository: str, filename: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, filename)
    if isinstance(cached, str):
        return Path(cached)
    say(f"Downloading {filename} from {repository}. This happens once.")
    try:
        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # The hub client raises its own errors and those of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise CutlineError(
            f"cannot download {filename} from {repository} on the Hugging Face hub; "
            f"check the connection and the free disk space, then run again ({cause})"
        ) from error


def fetch_checked(file: HubFile) -> Path:
    path = fetch(file.repository, file.filename)
    if sha256_of(path) != file.sha256:
        raise CutlineError(
            f"{path.resolve()} is not the {file.filename} of {file.repository} that this model was trained with "
            "(the checksum differs); delete it to download it again"
        )
    return path
