"""`cutline compare`: check a study, run its entries, and report on all that are finished."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from cutline.console import say
from cutline.errors import CutlineError, UsageError, reason_of
from cutline.files import key_of
from cutline.metrics.options import Options
from cutline.metrics.selection import select_metrics
from cutline.model.devices import choose_device
from cutline.study.data import StudyData
from cutline.study.definition import IN_DOMAIN, StudyFile
from cutline.study.entry import EntryRun, Outcome
from cutline.study.findings import STAGES, Findings, ModelFacts, Row, Section
from cutline.study.folder import StudyFolder
from cutline.study.plan import make_plan, recipe_of
from cutline.study.publishing import publish
from cutline.study.scores import Scorer


class Comparison:
    """Making one checks all that can be checked without training."""

    def __init__(
        self,
        study: str | Path,
        output: Path,
        settings: Mapping[str, Any],
        only: Sequence[str] = (),
        device: str = "auto",
    ) -> None:
        self.file, self.folder, self.device = StudyFile(study, settings), StudyFolder(output), device
        self.study = chosen = self.file.study
        if unknown := [name for name in only if name not in chosen.entries]:
            raise UsageError(f"the study has no entry {unknown[0]!r}: choose from {', '.join(chosen.entries)}")
        choose_device(device)
        bert_model = self.file.name_or_path(chosen.bert_model)
        options = Options(
            chosen.metrics, chosen.language, True, bert_model=bert_model, bert_layer=chosen.bert_layer, device=device
        )
        select_metrics(options, options.language_code() or "en", has_references=True, has_images=True)
        names = [name for name in chosen.entries if not only or name in only]
        for name in names:  # A mistyped key should not wait for the data check.
            with _naming(name):
                recipe_of(self.file, name)

        self.data = StudyData(self.file, self.folder)
        self.runs = {name: self._run_of(name) for name in names}
        self.scorers = {name: Scorer(test, options, self.folder) for name, test in self.data.tests.items()}
        for scorer in self.scorers.values():
            scorer.rehearse()
        for name, test in self.data.tests.items():
            for warning in filter(None, [test.left_out, *self._overlaps(name, self.runs)]):
                say(warning)

    def run(self, retime: bool = False) -> tuple[Findings, bool]:
        """The findings, and whether all went well: no entry failed and no data was left out."""
        failures = [name for name, run in self.runs.items() if not self._attempt(run, retime)]
        with self.folder.lock("report"):  # Whoever holds it last sees the work of every process.
            findings = self._findings()
            publish(findings, self.folder.path)
        if failures:
            say(f"Failed: {', '.join(failures)}. Repeat the command to try again; finished work is kept.")
        left_out = [test.left_out for test in self.data.tests.values()]
        left_out_of_training = [run.plan.training.dataset.report.left_out for run in self.runs.values()]
        return findings, not any([*failures, *left_out, *left_out_of_training])

    def _run_of(self, name: str) -> EntryRun:
        with _naming(name):
            return EntryRun(make_plan(self.file, name, self.data), self.folder, self.study.speed, self.device)

    def _attempt(self, run: EntryRun, retime: bool) -> bool:
        name = run.plan.name
        try:
            held = self.folder.lock(f"entry-{name}").acquire(blocking=False)
        except Timeout:
            say(f"{name}: left to the other process that is running it")
            return True
        with held:
            self.folder.keep(key_of("failure", name), None)
            try:
                run.complete(retime)
            except Exception as error:  # Whatever it is, running out of memory included, the next entry may work.
                reason = reason_of(error) if isinstance(error, CutlineError | OSError) else repr(error)
                say(f"{name} failed: {reason}")
                self.folder.keep(key_of("failure", name), reason)
                return False
        return True

    def _findings(self) -> Findings:
        study, runs, outcomes = self.study, {}, {}
        findings = Findings(study.title, study.description, study.published_in)
        for name, entry in study.entries.items():
            run = self.runs.get(name)
            if not run and self.folder.models_of(name).exists():
                with suppress(CutlineError):  # An entry that was not asked for must not stop the report.
                    run = self._run_of(name)
            stages = dict(run.outcomes()) if run else {}
            if failure := self.folder.recall(key_of("failure", name)):
                findings.notes.append(f"{name} failed: {failure}")
            elif not run or len(stages) < len(run.plan.recipes):
                findings.notes.append(f"{name} is not finished.")
            if run and stages:
                runs[name], outcomes[name] = run, stages
                findings.models.append(_facts(run, stages, entry.zero_shot_accuracy))
            findings.notes += [
                f"{name}: {STAGES[stage]} never beat its starting weights on the validation images, so they were kept."
                for stage, outcome in stages.items()
                if not outcome.improved
            ]
        for name, test in self.data.tests.items():
            if rows := self._rows(name, outcomes):
                notes = [*filter(None, [test.left_out]), *self._overlaps(name, runs), *rows[0].report.notes]
                title = "In domain" if name == IN_DOMAIN else f"Zero-shot on {name}"
                findings.sections.append(Section(name, title, test.description, test.records, rows, notes))
        return findings

    def _rows(self, test: str, outcomes: dict[str, dict[str, Outcome]]) -> list[Row]:
        systems = {
            (entry, stage): stages[stage].captions[test]
            for stage in STAGES
            for entry, stages in outcomes.items()
            if stage in stages and test in stages[stage].captions
        }
        scorer, rows = self.scorers[test], list[Row]()
        for (entry, stage), report in zip(systems, scorer.reports(list(systems.values())), strict=True):
            row = Row(entry, stage, report)
            published = {str(key): figures for key, figures in self.study.entries[entry].published.items()}
            for place, figures in published.get(stage, {}).items():
                if place.partition("/")[0] == test:
                    row.published[place.partition("/")[2]] = figures
            if baseline := next((other for other in rows if other.stage == stage), None):
                row.against_baseline = scorer.p_values(baseline.report, report)
            if earlier := next((other for other in rows if other.entry == entry), None):
                row.earlier, row.against_earlier = earlier, scorer.p_values(earlier.report, report)
            rows.append(row)
        return rows

    def _overlaps(self, test: str, runs: dict[str, EntryRun]) -> list[str]:
        concerned: dict[str, list[str]] = {}
        for name, run in runs.items():
            for warning in self.data.overlap(run.plan.tests[test], run.plan.training) if test in run.plan.tests else ():
                concerned.setdefault(warning, []).append(name)
        return [f"{test}: {warning} This concerns {', '.join(names)}." for warning, names in concerned.items()]


@contextmanager
def _naming(entry: str) -> Iterator[None]:
    try:
        yield
    except CutlineError as error:
        raise (UsageError if isinstance(error, UsageError) else CutlineError)(f"entry {entry}: {error}") from error


def _facts(run: EntryRun, stages: dict[str, Outcome], zero_shot_accuracy: float | None) -> ModelFacts:
    *_, last = stages.values()
    dataset = run.plan.training.dataset
    images = len(dataset.part("images")), len(dataset.val)
    return ModelFacts(run.plan.name, *last.parameters, *images, last.decoding, last.speed, zero_shot_accuracy)
