"""`cutline serve`."""

import os
from pathlib import Path
from typing import Any

import click

import cutline
from cutline.cli.options import PATH, Command, model_options
from cutline.console import say
from cutline.errors import require_extra
from cutline.serving import KEY_VARIABLE, Limits


def _limit(name: str, help: str) -> Command:
    default = getattr(Limits(), name.replace("-", "_"))
    return click.option(f"--{name}", metavar="N", type=click.IntRange(1), default=default, show_default=True, help=help)


@click.command()
@click.option(
    "--host", metavar="H", default="127.0.0.1", show_default=True, help="Any address but loopback needs an API key."
)
@click.option(
    "--port", metavar="P", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one."
)
@click.option("--api-key-file", metavar="FILE", type=PATH, help=f"Holds the API key. Default: ${KEY_VARIABLE}.")
@click.option("--allow-host", "names", metavar="NAME", multiple=True, help="Another name that clients use for it.")
@_limit("max-megabytes", "Size of a request.")
@_limit("max-megapixels", "Size of an image.")
@_limit("max-images", "Images in a request.")
@_limit("max-queue", "Images that may wait.")
@model_options
def serve(
    host: str,
    port: int,
    api_key_file: Path | None,
    names: tuple[str, ...],
    models: tuple[str, ...],
    beam: int | None,
    no_repeat_ngram: int,
    collapse_repeats: bool,
    precision: str,
    device: str,
    accelerate: str,
    **limits: Any,
) -> None:
    """Serve captions over HTTP, with a page for correcting them."""
    require_extra("serve", "serving", "fastapi", "uvicorn", "python_multipart", "prometheus_client")
    from cutline.serving.access import Access
    from cutline.serving.app import create_app
    from cutline.serving.server import address_of, listen, run

    key = api_key_file.read_text("utf-8-sig", "replace").strip() if api_key_file else os.getenv(KEY_VARIABLE) or None
    access = Access(host, key, names)
    captioner = cutline.load(models, precision=precision, device=device, accelerate=accelerate)
    with listen(host, port) as listener:
        app = create_app(
            captioner,
            access,
            Limits(**limits),
            beam=beam,
            no_repeat_ngram=no_repeat_ngram,
            collapse_repeats=collapse_repeats,
        )
        run(app, listener, lambda: say(f"Serving on {address_of(listener)} (Ctrl-C stops it)"))
