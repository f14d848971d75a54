"""Models and pretrained weights from the Hugging Face hub: downloaded once, then read with no network call."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from cutline.console import say
from cutline.errors import CutlineError
from cutline.files import cache_folder, cache_path, key_of, sha256_of, stamp_of, writing_cache, written_aside
from cutline.folder.config import HubFile

if TYPE_CHECKING:
    from huggingface_hub import HfFileMetadata

_SHA256 = re.compile(r"[0-9a-f]{64}")
_REPOSITORY = re.compile(r"(?P<scheme>hf://)?(?P<name>(?P<owner>\w[\w-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?")


def fetch(repository: str, filename: str) -> Path:
    """The file as it was when first downloaded. The hub's cache names a large file by its checksum."""
    from huggingface_hub import try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, filename), str):
        path = Path(cached)
    else:
        with _downloading(f"cannot download {filename} from {repository} on the Hugging Face hub"):
            _look_up(repository, filename)
            path = _download(repository, filename)
    published = path.readlink().name if path.is_symlink() else ""
    return fetch_checked(HubFile(repository, filename, published)) if _SHA256.fullmatch(published) else path


def fetch_checked(file: HubFile) -> Path:
    """The checksum is the pin: the file is taken from whichever revision has it, and a damaged copy is replaced."""
    from huggingface_hub import constants

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{file.repository.replace('/', '--')}", "snapshots")
    copies = sorted(snapshots.glob(f"*/{file.filename}"))
    if path := next((path for path in copies if _matches(path, file)), None):
        return path
    failure = f"cannot download {file.filename} from {file.repository} on the Hugging Face hub"
    with _downloading(f"{copies[0]} is damaged or of another revision, and cutline {failure}" if copies else failure):
        path = _download(file.repository, file.filename, _revision_of(file), again=bool(copies))
    if not _matches(path, file):
        raise CutlineError(
            f"the {file.filename} that came from {file.repository} is not the one that this model was trained with "
            "(the checksum differs); run again, in case it was damaged on the way"
        )
    return path


def _revision_of(file: HubFile) -> str | None:
    """None for the latest. The hub gives a large file's checksum as its tag, so no wrong one need be downloaded."""
    from huggingface_hub import file_exists, list_repo_commits

    tag = _look_up(file.repository, file.filename).etag or ""
    if tag == file.sha256 or not _SHA256.fullmatch(tag):
        return None
    for revision in (commit.commit_id for commit in list_repo_commits(file.repository)):
        present = file_exists(file.repository, file.filename, revision=revision)
        if present and _look_up(file.repository, file.filename, revision).etag == file.sha256:
            return revision
    raise CutlineError(
        f"{file.repository} has changed its {file.filename}, and no revision holds the one that this model was trained "
        "with; use an export of the model, or the hub cache of a machine that has run it"
    )


def _look_up(repository: str, filename: str, revision: str | None = None) -> "HfFileMetadata":
    """Without a network this fails at once, where a download would keep trying for half a minute."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    return get_hf_file_metadata(hf_hub_url(repository, filename, revision=revision))


def _download(repository: str, filename: str, revision: str | None = None, *, again: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    say(f"Downloading {filename} from {repository}{' again.' if again else '. This happens once.'}")
    return Path(hf_hub_download(repository, filename, revision=revision, force_download=again))


def _matches(path: Path, file: HubFile) -> bool:
    return path.is_file() and _checksum(path, stamp_of(path)) == file.sha256


@lru_cache
def _checksum(path: Path, stamp: object) -> str:
    return sha256_of(path)


def names_repository(name: str) -> bool:
    """`runs/brids` is a mistyped path, not a stranger's repository, when there is a folder `runs`."""
    match = _REPOSITORY.fullmatch(name)
    if not match or Path(name).exists():
        return False
    return bool(match["scheme"] or not Path(match["owner"]).exists() or _record(match).exists())


def _record(name: re.Match[str]) -> Path:
    """The hub's cache cannot tell a whole download from an interrupted one, so this file lists a whole one."""
    return cache_path("hub") / key_of(name["name"], name["revision"])


def _recorded(record: Path, first: str) -> Path | None:
    """The folder of a download, if the record can be read and every file that it lists is still there."""
    try:
        folder, *files = record.read_text(encoding="utf-8").splitlines()
    except (FileNotFoundError, ValueError):
        return None
    whole = Path(folder).is_absolute() and all(Path(folder, name).is_file() for name in (first, *files))
    return Path(folder) if whole else None


def fetch_repository(name: str, patterns: list[str], check: tuple[str, Callable[[Path], object]]) -> Path:
    """The files of `owner/name[@revision]` that match. One small file is checked before the large ones come."""
    match = _REPOSITORY.fullmatch(name)
    assert match
    repository, revision = match["name"], match["revision"]
    record = _record(match)
    if folder := _recorded(record, check[0]):
        return folder
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

    failure = f"{name} is neither a model folder here nor a model that the Hugging Face hub will give"
    with _downloading(failure):
        if not isinstance(try_to_load_from_cache(repository, check[0], revision=revision), str):
            _look_up(repository, check[0], revision)
        first = hf_hub_download(repository, check[0], revision=revision)
    check[1](Path(first))
    say(f"Downloading {name}. This happens once.")
    with _downloading(failure):
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    files = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    with writing_cache(cache_folder("hub")), written_aside(record) as aside:
        aside.write_text("\n".join([str(folder), *files]), encoding="utf-8")
    return folder


@contextmanager
def _downloading(failure: str) -> Iterator[None]:
    try:
        yield
    except CutlineError:
        raise
    except Exception as error:  # The hub client raises its own errors and those of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0]
        raise CutlineError(f"{failure}; check the name, the connection and the free disk space ({cause})") from error
