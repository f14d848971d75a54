"""SPICE (Anderson et al. 2016), by running its authors' jar."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cutline.errors import CutlineError
from cutline.files import cache_folder
from cutline.metrics.coco_package import coco_package
from cutline.metrics.corpus import Corpus
from cutline.metrics.statistics import Statistics, averaged
from cutline.metrics.text.vocabulary import Vocabulary

_JAVA_VERSIONS = range(8, 15)  # The jar writes its output through the JavaScript engine that Java 15 removed.
_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_CORENLP_ARCHIVE = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"


def find_spice(jar: Path | None) -> tuple[str, Path]:
    """The Java program and the jar. The error lists everything that is missing."""
    missing = []
    java = shutil.which("java")
    version = _java_version(java) if java else None
    if version not in _JAVA_VERSIONS:
        missing.append(f"Java 8 to 14 first on the PATH (found {f'Java {version}' if version else 'none'})")
    if jar is None and (package := coco_package()):
        jar = package / "spice" / "spice-1.0.jar"
    if jar is None or not jar.is_file():
        missing.append(f"{jar or 'spice-1.0.jar'} (the meteor extra installs it; --spice-jar names another)")
    library = jar.parent / "lib" if jar else None
    if absent := [name for name in _CORENLP if not (library and (library / name).is_file())]:
        missing.append(f"{' and '.join(absent)} in {library or 'lib/ beside the jar'}, from {_CORENLP_ARCHIVE}")
    if missing or java is None or jar is None:
        raise CutlineError(f"SPICE needs {'; '.join(missing)}")
    return java, jar.absolute()


def spice(corpus: Corpus, vocabulary: Vocabulary, jar: Path | None) -> Statistics:
    java, jar = find_spice(jar)
    references = np.split(corpus.pairs[1], corpus.first_pairs[1:])
    items = [
        {
            "image_id": number,
            "test": vocabulary.decode(corpus.sentences, candidate),
            "refs": [vocabulary.decode(corpus.sentences, reference) for reference in references[number]],
        }
        for number, candidate in enumerate(corpus.candidates.tolist())
    ]
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "in.json"), Path(folder, "out.json")
        source.write_text(json.dumps(items))
        options = ["-cache", str(cache_folder("spice").absolute()), "-out", str(target), "-subset", "-silent"]
        run = _run([java, "-jar", "-Xmx8G", str(jar), str(source), *options], jar.parent)
        if run.returncode:
            raise CutlineError(f"SPICE stopped with status {run.returncode}: {run.stdout.strip()[-600:]}")
        try:
            found = {item["image_id"]: item["scores"]["All"]["f"] for item in json.loads(target.read_bytes())}
            scores = np.array([found[number] for number in range(len(items))], float)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise CutlineError(f"SPICE did not write a score for every caption ({error!r})") from error
    return averaged({"spice": np.nan_to_num(scores)}, "spice:1.0")  # A null means that there was no tuple to match.


def _java_version(java: str) -> int | None:
    found = re.search(r'version "(?:1\.)?(\d+)', _run([java, "-version"]).stdout)  # Java 8 calls itself 1.8.
    return int(found[1]) if found else None


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
