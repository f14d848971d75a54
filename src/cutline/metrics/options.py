"""The choices that a scoring run offers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cutline.errors import UsageError

METRICS = ("bleu", "meteor", "rouge_l", "cider", "clip_score", "bert_score", "spice")
_SPELLINGS = {name.replace("_", ""): name for name in METRICS} | {"rouge": "rouge_l", "ciderd": "cider"}
_LANGUAGE_NAMES = {"eng": "en", "zho": "zh", "jpn": "ja", "tha": "th"}


@dataclass(frozen=True)
class Options:
    metrics: str | Sequence[str] | None = None  # A list, or names with commas between. None takes all that apply.
    language: str | None = None  # A code such as "de". None assumes English, unless the script rules it out.
    confidence: bool = False  # Add 95% bootstrap intervals.
    resamples: int = 1000  # For the intervals and the paired tests.
    seed: int = 0
    bert_model: str = "FacebookAI/roberta-large"
    bert_layer: int | None = None  # None takes the layer that BERTScore's authors chose for the model.
    spice_jar: Path | None = None  # None takes the one in the pycocoevalcap package.
    device: str = "auto"  # For CLIPScore and BERTScore.

    def __post_init__(self) -> None:
        self.named_metrics()
        self.language_code()
        if not 100 <= self.resamples <= 1_000_000:
            raise UsageError(f"resamples must be from 100 to 1,000,000, got {self.resamples}")
        if self.seed < 0:
            raise UsageError(f"the seed cannot be negative, got {self.seed}")

    def named_metrics(self) -> list[str] | None:
        """The metrics asked for, in the order of `METRICS`."""
        if self.metrics is None:
            return None
        names = self.metrics.split(",") if isinstance(self.metrics, str) else self.metrics
        chosen = {_SPELLINGS.get(re.sub(r"[\s_-]", "", name.lower()), name) for name in names if name.strip()}
        if not chosen or not chosen <= set(METRICS):
            raise UsageError(
                f"unknown metric {min(chosen - set(METRICS), default='')!r}: choose from {','.join(METRICS)}"
            )
        return [name for name in METRICS if name in chosen]

    def language_code(self) -> str | None:
        """The language without its region: "en" for "en-GB"."""
        if self.language is None:
            return None
        if not (match := re.fullmatch(r"([a-z]{2,3})([-_][a-z0-9]+)*", self.language.strip().lower())):
            raise UsageError(f"the language must be a code such as en, de or zh, got {self.language!r}")
        return _LANGUAGE_NAMES.get(match[1], match[1])
