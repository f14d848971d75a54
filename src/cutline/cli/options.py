"""The options of every command that runs a model."""

from enum import StrEnum
from typing import Annotated

import typer

from cutline.errors import UsageError


class Precision(StrEnum):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    INT8 = "int8"


# A list, so that a second --model is noticed. Pass it through `one_model`.
ModelOption = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="M", help="A model folder or Hugging Face repository. Default: the built-in one."),
]
BeamOption = Annotated[
    int | None,
    typer.Option("--beam", metavar="N", min=1, help="Beam width; 1 is greedy. Default: the model's own."),
]
PrecisionOption = Annotated[
    Precision,
    typer.Option("--precision", help="Number format of the network; auto suits the hardware."),
]
DeviceOption = Annotated[str, typer.Option("--device", metavar="D", help="Where the network runs, such as cpu.")]
NoRepeatNgramOption = Annotated[
    int,
    typer.Option("--no-repeat-ngram", metavar="N", min=0, help="Never repeat a run of N tokens; 0 allows repeats."),
]


def one_model(models: list[str] | None) -> str | None:
    """The value of --model, or None for the built-in model."""
    if models and len(models) > 1:
        raise UsageError(f"--model was given {len(models)} times: choose one of {', '.join(models)}")
    return models[0] if models else None
