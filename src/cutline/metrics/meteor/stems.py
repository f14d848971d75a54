"""Stems as METEOR 1.5 makes them."""

from cutline.errors import CutlineError


def stems_of(words: list[str]) -> list[str]:
    if not words:
        return []
    # The package's front door would hand over PyStemmer's stemmer, of any version, wherever that is installed.
    from snowballstemmer.english_stemmer import EnglishStemmer

    stemmer = EnglishStemmer()
    if stemmer.stemWord("evening") != "even":
        raise CutlineError("METEOR 1.5 needs the stems of Snowball 2: run pip install 'snowballstemmer>=2.2,<3'")
    return stemmer.stemWords(words)
