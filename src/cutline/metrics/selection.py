"""Which metrics a run computes. One that was asked for and cannot run is an error; a default one leaves a note."""

from cutline.errors import CutlineError, UsageError, require_extra
from cutline.metrics.options import Options

_WORD_METRICS = ["bleu", "meteor", "rouge_l", "cider"]


def select_metrics(
    options: Options, language: str, has_references: bool, has_images: bool
) -> tuple[list[str], list[str]]:
    """The metrics, and notes on those left out."""
    named = options.named_metrics()
    if not has_references and not has_images:
        raise UsageError("scoring needs references, or images for CLIPScore")
    metrics, notes = [], []
    for metric in named or _WORD_METRICS * has_references + ["clip_score"] * has_images:
        try:
            _check(metric, options, language, has_references, has_images)
            metrics.append(metric)
        except CutlineError as error:
            if named or not has_references:
                raise
            notes.append(str(error))
    return metrics, notes


def _check(metric: str, options: Options, language: str, has_references: bool, has_images: bool) -> None:
    if metric == "clip_score":
        if not has_images:
            raise UsageError("CLIPScore needs the images: give their folder with --images")
        require_extra("torch", "CLIPScore", "torch", "open_clip")
    elif not has_references:
        raise UsageError(f"{metric} needs references")
    elif metric == "bert_score":
        require_extra("bertscore", "BERTScore", "torch", "transformers")
    elif metric in ("meteor", "spice") and language != "en":
        raise UsageError(f"{metric.upper()} is for English only, and these captions are in another language")
    elif metric == "meteor":
        require_extra("meteor", "METEOR", "pycocoevalcap", "snowballstemmer")
    elif metric == "spice":
        from cutline.metrics.spice import find_spice

        find_spice(options.spice_jar)
