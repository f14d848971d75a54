"""Options that several commands share."""

import re
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import click

from cutline.errors import UsageError
from cutline.inference import ACCELERATIONS, PRECISIONS
from cutline.metrics.options import METRICS

Command = Callable[..., Any]

PATH = click.Path(path_type=Path, readable=False)  # The library checks paths, and says more than click could.


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


device_option = click.option("--device", metavar="D", default="auto", help="Where networks run, such as cpu or cuda.")

_model = click.option(
    "--model",
    "models",
    metavar="M",
    multiple=True,
    help="A model folder or a Hugging Face repository; several make an ensemble. Default: built in.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    help="Number format of the network; auto suits the hardware.",
)

model_options = _together(
    _model,
    click.option("--beam", metavar="N", type=int, help="Beam width; 1 is greedy. Default: the model's own."),
    click.option("--no-repeat-ngram", metavar="N", default=0, help="Never repeat a run of N tokens."),
    click.option("--collapse-repeats", is_flag=True, help="Write a run of one word once, as GRIT's authors do."),
    precision_option,
    device_option,
    click.option(
        "--accelerate",
        type=click.Choice(ACCELERATIONS),
        default="off",
        help="On an NVIDIA GPU, use CUDA graphs; compile also compiles the backbone. Unmeasured.",
    ),
)

label_options = _together(
    click.option("--classes", metavar="FILE", type=PATH, help="The names of the detector's classes, one a line."),
    click.option("--attributes", metavar="FILE", type=PATH, help="The names of its attributes."),
)

scoring_options = _together(
    click.option("--split", metavar="S", help="The part of the data: train, val, test or all."),
    click.option("--metrics", metavar="LIST", help=f"Some of {','.join(METRICS)}. Default: the first four."),
    click.option("--language", metavar="L", help="The captions' language, such as de or zh. Default: English."),
    click.option("--json", "as_json", is_flag=True, help="Print JSON with unrounded scores."),
    click.option("--per-image", metavar="FILE", type=PATH, help="Write each image's scores to a .csv or .jsonl file."),
    click.option("--confidence", is_flag=True, help="Add 95% bootstrap intervals."),
)


def read_settings(texts: Iterable[str]) -> dict[str, Any]:
    """The values of `--set`, each KEY=VALUE with the value as in TOML."""
    return dict(map(_setting, texts))


def _setting(text: str) -> tuple[str, Any]:
    import tomllib

    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, got {text!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # A shell strips the quotes from a string, and from those in a list.
        words = re.fullmatch(r"\[([\w\s,]+)\]", value.strip())
        return key.strip(), words[1].replace(",", " ").split() if words else value.strip()
