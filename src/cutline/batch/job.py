"""One run of `cutline caption`, from its arguments to its tally."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path

from cutline.batch.formats import Format, choose_format
from cutline.batch.inputs import expand_folders, read_list
from cutline.batch.output_file import open_output
from cutline.batch.run import CaptionMany, Destination, Tally, caption_all
from cutline.batch.sidecars import Sidecars
from cutline.batch.stream import Stream
from cutline.console import progress, say
from cutline.errors import CutlineError, UsageError

_STDOUT = ("-", "/dev/stdout")


def run_job(
    arguments: Sequence[str],
    caption_many: CaptionMany,
    model: str,
    *,
    format_name: str | None,
    output: Path | None,
    sidecar: bool,
    overwrite: bool,
    top: int,
    null_separated: bool,
    xmp: bool = False,
    images: Path | None = None,
    split: str | None = None,
) -> Tally:
    """Caption the files and folders in `arguments`, where `-` is a list on standard input. `model` is a fingerprint."""
    format = choose_format(format_name, output, top)
    if listed := _names_image_list(arguments):
        from cutline.batch.listed import open_image_list

        arguments, format = open_image_list(Path(arguments[0]), images, split, format, output)
    elif images or split:
        raise UsageError("--images and --split go with an image list: give one JSON file as the only PATH")
    paths = iter(arguments) if listed else expand_folders(_with_list(arguments, null_separated), say)
    counted = sys.stderr.isatty() and "-" not in arguments  # Only a progress bar needs the total.
    total = sum(1 for _ in expand_folders(arguments, lambda message: None)) if counted else None

    destinations: list[Destination] = []
    tally = Tally()
    with ExitStack() as stack:
        if sidecar:
            sidecars = Sidecars(paths, model, overwrite, output)
            destinations.append(sidecars)
            paths = sidecars.paths()
        if xmp:
            from cutline.batch.xmp_sidecars import XmpSidecars

            destinations.append(XmpSidecars(overwrite))
        if output and not _is_stream(output):
            destinations.append(stack.enter_context(open_output(output, format, model, caption_many, overwrite)))
        elif output or format_name or not (sidecar or xmp):
            destinations.append(_open_stream(output, format, stack))
        # A COCO row's line ends only when the next one comes, and a bar would draw over it.
        barless = total == 1 or (format.foot and not output and sys.stdout.isatty())
        try:
            with nullcontext(lambda count: None) if barless else _late_progress(total) as advance:
                caption_all(paths, caption_many, destinations, tally, advance)
        except KeyboardInterrupt:
            say(f"Interrupted: {tally}")
            raise
        finally:
            if listed and (lacking := len(arguments) - tally.captioned - tally.kept):
                say(
                    f"cutline: the results are INCOMPLETE: {lacking:,} of the {len(arguments):,} listed images are "
                    "not done. Do not submit them; put right any errors above and run the same command again"
                )
    if tally == Tally():
        raise CutlineError("found no images to caption")
    return tally


@contextmanager
def _late_progress(total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar that appears at the first result, since a first run draws its own for the backbone's download."""
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(progress("Captioning", total)))
        yield lambda count: bar()(count)


def _names_image_list(arguments: Sequence[str]) -> bool:
    """Among several paths, as from `photos/*`, a JSON file is just a file that is no image."""
    return len(arguments) == 1 and arguments[0].lower().endswith((".json", ".json.gz")) and Path(arguments[0]).is_file()


def _with_list(arguments: Iterable[str], null_separated: bool) -> Iterator[str]:
    for argument in arguments:
        yield from read_list(sys.stdin.buffer, null_separated) if argument == "-" else [argument]


def _is_stream(output: Path) -> bool:
    """Pipes and devices cannot be read back, and so cannot be continued."""
    return output.as_posix() in _STDOUT or (output.exists() and not output.is_file() and not output.is_dir())


def _open_stream(output: Path | None, format: Format, stack: ExitStack) -> Stream:
    if output and output.as_posix() not in _STDOUT:
        file = stack.enter_context(output.open("w", encoding="utf-8", newline=""))
        return stack.enter_context(Stream(format, file))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return stack.enter_context(Stream(format))
