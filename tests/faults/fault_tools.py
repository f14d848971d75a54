"""Runs the real program in a process of its own, which can be killed or left without disk space."""

import multiprocessing
import os
import resource
import signal
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cutline.cli

TINY_RECIPE = Path(__file__).parents[1] / "training/tiny.toml"
TINY_MODEL = Path(__file__).with_name("tiny")  # That recipe's result, stored because making its graphs is slow.
CAPTION = "caption", "photos", "--device", "cpu", "--model", TINY_MODEL
TRAIN = "train", "walls.csv", "--device", "cpu", "--recipe", TINY_RECIPE, "--set", "epochs=4", "--output", "run"
EXPORT = "export", "--model", TINY_MODEL, "--output", "export"

# Each process is a fork of one that has done the slow imports.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        *(f"cutline.{name}" for name in ("cli", "training.run", "inference.saving", "inference.onnx_engine")),
        *("torch._dynamo", "matplotlib.figure", "matplotlib.backends.backend_agg"),
    ]
)


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def complaint(self):
        """The one line that a failed run owes its user."""
        (line,) = [line for line in self.err.splitlines() if line.startswith("cutline:")]
        assert self.status == 1 and "Traceback" not in self.err and ".partial" not in line, self.err
        return line


class Running:
    """`kill` is a signal and the change to the disk, by number, that it comes just before. `space` limits each file."""

    def __init__(self, *arguments, kill=None, space=None, prepare=None):
        pipes = [_processes.Pipe(duplex=False) for _ in range(2)]
        self._streams, ends = zip(*pipes, strict=True)
        setting = list(map(str, arguments)), Path.cwd(), dict(os.environ), ends, kill, space, prepare
        self.process = _processes.Process(target=_main, args=setting)
        self.process.start()
        for end in ends:
            end.close()

    def wait(self):
        self.process.join(120)
        self.process.kill()
        texts = [Path(f"/dev/fd/{stream.fileno()}").read_text(errors="replace") for stream in self._streams]
        return Ended(self.process.exitcode, *texts)


def run(*arguments, **faults):
    return Running(*arguments, **faults).wait()


def succeed(*arguments, **faults):
    ended = run(*arguments, **faults)
    assert ended.status == 0, ended.err
    return ended


def _main(arguments, folder, environment, ends, kill, space, prepare):
    os.chdir(folder)
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, end in enumerate(ends, 1):
        os.dup2(end.fileno(), number)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # The old one remembers that its file could seek.
    sys.argv, sys.dont_write_bytecode = ["cutline", *arguments], True
    if prepare:
        prepare()
    if space is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (space, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    if kill:
        changes = count(1)

        def watch(event, details):
            changing = event in ("os.rename", "os.remove") or (
                event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
            )
            if changing and next(changes) == kill[1]:
                os.kill(os.getpid(), kill[0])

        sys.addaudithook(watch)
    cutline.cli.main()


def contents(folder):
    files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def leftovers():
    return list(Path().rglob("*.partial"))


def flip(file, share=0.5):
    content = bytearray(file.read_bytes())
    content[int(share * len(content))] ^= 4
    file.write_bytes(content)


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def empty(file):
    file.write_bytes(b"")


DAMAGES = [flip, truncate, empty]
