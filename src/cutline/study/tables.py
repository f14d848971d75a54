"""The tables of a report, as cells that the page and the Markdown file both show."""

from collections.abc import Iterator
from typing import NamedTuple

from cutline.metrics.presentation import TITLES
from cutline.metrics.report import FAULTS
from cutline.study.findings import STAGES, Findings, ModelFacts, Row, Section

_MINOR_SCORES = ("bleu2", "bleu3", "bert_precision", "bert_recall")  # A study leaves these to its CSV file.
_ABSENT = "–"


class Cell(NamedTuple):
    text: str
    uncertainty: tuple[str, ...] = ()
    published: str = ""
    best: bool = False


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[Cell]]  # The first cell names its row.


def tables_of(section: Section) -> Iterator[Table]:
    for domain in ["", *section.rows[0].report.domains]:
        for stage in dict.fromkeys(row.stage for row in section.rows):
            title = ", ".join(filter(None, [stage and f"After {STAGES[stage]}", domain]))
            yield _score_table(title, [row for row in section.rows if row.stage == stage], domain)
        if not domain and (pairs := [(row, row.earlier) for row in section.rows if row.earlier]):
            names = _shown([section.rows[0]], domain, with_published=False)
            rows = [[Cell(row.entry), *(_change(row, earlier, name) for name in names)] for row, earlier in pairs]
            yield Table("Change from self-critical training", ["Model", *map(TITLES.__getitem__, names)], rows)


def model_table(models: list[ModelFacts]) -> Table:
    columns = [
        "Model",
        "Trained parameters",
        "Frozen backbone",
        "Images a second",
        "Training images",
        "Validation images",
    ]
    rows = []
    for model in models:
        sizes = [
            f"{count / 1e6:.1f} M" if count else _ABSENT
            for count in (model.trained_parameters, model.frozen_parameters)
        ]
        speed = f"{model.speed.images_per_second:.3g}" if model.speed else _ABSENT
        texts = [model.entry, *sizes, speed, f"{model.training_images:,}", f"{model.validation_images:,}"]
        rows.append([*map(Cell, texts)])
    return Table("", columns, rows)


def conditions(models: list[ModelFacts]) -> Iterator[str]:
    """How captions and speeds were obtained. Entries are named only where they differ."""
    decodings = {model.entry: model.decoding for model in models}
    speeds = {model.entry: model.speed.conditions for model in models if model.speed}
    for heading, by_entry in (
        ("Scored captions", decodings),
        ("Speed of the last stage, from file to caption", speeds),
    ):
        for text in (distinct := dict.fromkeys(by_entry.values())):
            entries = ", ".join(entry for entry in by_entry if by_entry[entry] == text)
            yield f"{heading}{f' ({entries})' * (len(distinct) > 1)}: {text}."


def legend(findings: Findings) -> str:
    rows = [row for section in findings.sections for row in section.rows]
    text = "Scores are times 100, and brackets hold 95% bootstrap intervals over the images."
    if any(row.against_baseline or row.against_earlier for row in rows):
        text += (
            " p is from a paired test against the table's first row or, for a change, against the cross-entropy model."
            " It is not corrected for multiple comparisons, and does not cover the luck of a training run."
        )
    if any(row.published for row in rows):
        source = f" are from {findings.published_in}, and" if findings.published_in else ""
        text += f" Published figures{source} compare with this run's only if the data and the training are the same."
    return text


def _shown(rows: list[Row], domain: str, with_published: bool = True) -> list[str]:
    published = {name for row in rows for name in row.published.get(domain, {}) if with_published}
    measured = {name for name in rows[0].report if not rows[0].stage or name not in _MINOR_SCORES}
    return sorted((name for name in TITLES if name in measured | published), key=lambda name: name != "cider")


def _score_table(title: str, rows: list[Row], domain: str) -> Table:
    names, faults = _shown(rows, domain), [] if domain else list(rows[0].report.faults())
    cells = [
        [
            Cell(row.entry),
            *(_score(row, rows, domain, name) for name in names),
            *(Cell(f"{row.report.faults()[name]:.1f}%") for name in faults),
        ]
        for row in rows
    ]
    return Table(title, ["Model", *map(TITLES.__getitem__, names), *map(FAULTS.__getitem__, faults)], cells)


def _score(row: Row, rivals: list[Row], domain: str, name: str) -> Cell:
    figure = row.published.get(domain, {}).get(name)
    published = "" if figure is None else f"published {figure:.1f}"
    if name not in row.report.scores:
        return Cell(_ABSENT, published=published)
    uncertainty = []
    if not domain:
        uncertainty += ["[{:.1f}, {:.1f}]".format(*row.report.intervals[name])] if row.report.intervals else []
        uncertainty += [_p_text(row.against_baseline[name])] if row.against_baseline else []
    score, scores = round(row.scores(domain)[name], 1), [round(rival.scores(domain)[name], 1) for rival in rivals]
    return Cell(f"{score:.1f}", tuple(uncertainty), published, best=min(scores) < score == max(scores))


def _change(row: Row, earlier: Row, name: str) -> Cell:
    return Cell(f"{row.report[name] - earlier.report[name]:+z.1f}", (_p_text(row.against_earlier[name]),))


def _p_text(p_value: float) -> str:
    return f"p={p_value:.3f}" if p_value < 0.1 else f"p={p_value:.2f}"
