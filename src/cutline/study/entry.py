"""Train and measure one entry, doing only what its folder does not hold yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import torch

import cutline
from cutline.console import say
from cutline.files import key_of
from cutline.folder.model_folder import CONFIG, ModelFolder
from cutline.model.devices import choose_device, fastest_dtype
from cutline.model.whole import Model
from cutline.study.definition import IN_DOMAIN, Timing
from cutline.study.findings import STAGES, Speed
from cutline.study.folder import StudyFolder, write_text
from cutline.study.measuring import caption_records, count_parameters, measure_speed
from cutline.study.plan import Plan, as_toml

_FINISHED = ".finished"


@dataclass(frozen=True)
class Outcome:
    """Of one stage."""

    captions: dict[str, list[str]]  # By test set.
    decoding: str
    parameters: tuple[int, int]  # Trained, and frozen.
    improved: bool  # False if validation kept the weights that the stage began with.
    speed: Speed | None


@dataclass(frozen=True)
class EntryRun:
    plan: Plan
    folder: StudyFolder
    timing: Timing
    device: str

    def complete(self, retime: bool) -> None:
        origin, start = self.plan.origin, None
        for objective in self.plan.recipes:
            path = self._path(objective)
            self.folder.claim(path, self.plan.key(objective, origin))
            if not self._is_trained(objective):
                self._train(objective, start)
            model = ModelFolder(path)
            self._caption(objective, model)
            origin, start = model.fingerprint, path
        key = self._speed_key(model)
        if model.config.backbone and (retime or not self.folder.recall(key)):
            say(f"{self.plan.name}: timing")
            images = [record.image for record in self.plan.tests[IN_DOMAIN].records if record.image]
            self.folder.keep(key, measure_speed(path, images[: self.timing.images], self.timing.precision, self.device))

    def outcomes(self) -> Iterator[tuple[str, Outcome]]:
        """The stages that are finished for the study as it is now, by this process or by another."""
        origin = self.plan.origin
        for objective in self.plan.recipes:
            path = self._path(objective)
            if self.folder.key_in(path) != self.plan.key(objective, origin) or not self._is_trained(objective):
                return
            model = ModelFolder(path)
            origin = model.fingerprint
            results = {name: self.folder.recall(key) for name, key in self._caption_keys(objective, model).items()}
            if not all(results.values()):
                return
            speed, first = self.folder.recall(self._speed_key(model)), results[IN_DOMAIN]
            captions = {name: result["captions"] for name, result in results.items()}
            improved = self.folder.recall(self._improved_key(objective))
            yield (
                objective,
                Outcome(captions, first["decoding"], first["parameters"], improved, speed and Speed(*speed)),
            )

    def _path(self, objective: str) -> Path:
        return self.folder.models_of(self.plan.name) / objective

    def _finished_mark(self, objective: str) -> Path:
        """A model that was finished without graphs has work left once they are asked for."""
        return self._path(objective) / (_FINISHED + "-with-graphs" * self.plan.recipes[objective].graphs)

    def _is_trained(self, objective: str) -> bool:
        files = self._finished_mark(objective), self._path(objective) / CONFIG
        return all(map(Path.exists, files)) and self.folder.recall(self._improved_key(objective)) is not None

    def _improved_key(self, objective: str) -> str:
        return key_of("improved", self.folder.key_in(self._path(objective)))

    def _train(self, objective: str, start: Path | None) -> None:
        say(f"{self.plan.name}: {STAGES[objective]}")
        path, recipe, data = self._path(objective), self.plan.recipes[objective], self.plan.training
        recipe_file = path.with_suffix(".toml")
        write_text(recipe_file, as_toml(msgspec.structs.replace(recipe, start=str(start or recipe.start))))
        summary = cutline.train(
            data.sources, output=path, images=data.images, val=data.val, recipe=recipe_file, device=self.device
        )
        self.folder.keep(self._improved_key(objective), summary.kept is not None)
        self._finished_mark(objective).touch()

    def _caption(self, objective: str, folder: ModelFolder) -> None:
        device, precision = choose_device(self.device), self.plan.recipes[objective].precision
        dtype = fastest_dtype(device) if precision == "auto" else getattr(torch, precision)
        decoding = f"{str(dtype).removeprefix('torch.')}, beam {folder.config.beam}"
        stages = [stage for recipe in self.plan.recipes.values() for stage in recipe.stages.values()]
        model = cache(lambda: Model.read(folder))
        for name, key in self._caption_keys(objective, folder).items():
            if not self.folder.recall(key):
                say(f"{self.plan.name}: captioning {name}")
                captions = caption_records(model(), self.plan.tests[name].records, device, dtype)
                self.folder.keep(
                    key, {"captions": captions, "decoding": decoding, "parameters": count_parameters(model(), stages)}
                )

    def _caption_keys(self, objective: str, model: ModelFolder) -> dict[str, str]:
        precision = self.plan.recipes[objective].precision
        return {
            name: key_of("captions", model.fingerprint, precision, test.key) for name, test in self.plan.tests.items()
        }

    def _speed_key(self, model: ModelFolder) -> str:
        return key_of("speed", model.fingerprint, model.has_graphs, self.timing, self.plan.tests[IN_DOMAIN].key)
