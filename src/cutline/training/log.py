"""A run's figures as JSONL, as a picture, and optionally for TensorBoard."""

import json
from pathlib import Path
from typing import Any

from cutline.files import naming, written_aside

LOG, CURVES, BOARD = "log.jsonl", "curves.png", "tensorboard"
_OUR_EVENTS = ".cutline"

Row = dict[str, Any]

_PANELS = {
    "loss": ("loss", "val_loss"),
    "CIDEr-D": ("val_cider", "reward", "baseline"),
    "boxes": ("val_box_map", "val_box_ap50", "val_attribute_accuracy"),
    "learning rate": ("learning_rate",),
}


class Log:
    def __init__(self, folder: Path, rows: list[Row], *, tensorboard: bool) -> None:
        """`rows` is the checkpoint's list. What was logged after that checkpoint is dropped: it will be done again."""
        self.folder, self.rows, self.board = folder, rows, None
        with written_aside(folder / LOG, durable=True) as aside:
            aside.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            for events in (folder / BOARD).glob(f"*{_OUR_EVENTS}"):
                events.unlink()
            self.board = SummaryWriter(folder / BOARD, filename_suffix=_OUR_EVENTS)
            self._show(rows)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        with naming(self.folder / LOG), (self.folder / LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._show([row])

    def _show(self, rows: list[Row]) -> None:
        if self.board:
            for row in rows:
                for name in row.keys() - {"stage", "step"}:
                    self.board.add_scalar(f"{row['stage']}/{name}", row[name], row["step"])
            self.board.flush()

    def draw(self) -> None:
        from matplotlib.figure import Figure

        stages = list(dict.fromkeys(row["stage"] for row in self.rows))
        if not stages:
            return
        used = {title: names for title, names in _PANELS.items() if any(row.keys() & names for row in self.rows)}
        figure = Figure(figsize=(4 * len(used), 3 * len(stages)), layout="constrained")
        for stage, panels in zip(stages, figure.subplots(len(stages), len(used), squeeze=False), strict=True):
            for panel, (title, names) in zip(panels, used.items(), strict=True):
                panel.set(title=f"{stage}: {title}", xlabel="step")
                for name in names:
                    if points := [
                        (row["step"], row[name]) for row in self.rows if row["stage"] == stage and name in row
                    ]:
                        panel.plot(*zip(*points, strict=True), "o-" if name.startswith("val_") else "-", label=name)
                        panel.legend()
        with written_aside(self.folder / CURVES) as aside:
            figure.savefig(aside, format="png", dpi=90)
