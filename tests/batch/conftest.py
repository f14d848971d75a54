import io
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_captioner import FakeCaptioner

import cutline
from cutline.cli import main


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Work in an empty folder. Returns a function that makes stand-in images from names and captions."""
    monkeypatch.chdir(tmp_path)

    def make(captions):
        for name, text in captions.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, encoding="utf-8")

    return make


@pytest.fixture
def run(photos, monkeypatch, capsys):
    """Run `cutline caption` with the fake captioner. `before` is called ahead of each image that it captions."""

    def run(*arguments, stdin=b"", before=lambda path: None):
        captioned = []

        def note(path):
            before(path)
            captioned.append(Path(path).name)

        monkeypatch.setitem(vars(cutline), "load", lambda model, **options: FakeCaptioner(model, note))
        monkeypatch.setattr(sys, "argv", ["cutline", "caption", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err, captioned=captioned)

    return run
