"""Words: splitting text into them, and reading their vectors from a file."""

import gzip
import unicodedata
import zlib
from collections.abc import Set
from pathlib import Path

import numpy as np
import regex

from fusion_jax.errors import UserError

# Scripts that are written without spaces are read a character at a time.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TOKEN = regex.compile(rf"[^\W{_UNSPACED}]+(?:'[^\W{_UNSPACED}]+)*|\S")
_NUMBERS_ONLY = regex.compile(r"\S+([ \t]+-?\.?\d[-+.\deE]*)+")


def tokenise(text: str) -> list[str]:
    """Lower-cased words, with each mark of punctuation as a word of its own."""
    return _TOKEN.findall(_fold(text))


def spellings(word: str) -> tuple[str, ...]:
    """The forms under which a vocabulary may list a word, the closest first."""
    return (word, word.replace("'", ""), word.partition("'")[0]) if "'" in word[1:] else (word,)


def read_word_vectors(path: Path, wanted: Set[str], spare: int) -> dict[str, np.ndarray]:
    """From a GloVe or word2vec text file: the `wanted` words, and the first `spare` others.

    Such files list common words first, so the spare ones serve text that comes after training.
    """
    if not path.is_file():
        raise UserError(f"There is no file {path}: check data.word_vectors.")
    vectors: dict[str, np.ndarray] = {}
    width, number = 0, 0
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            for number, line in enumerate(file, 1):
                if not line.strip():
                    continue
                if not width:
                    fields = line.split()
                    is_header = len(fields) == 2 and "".join(fields).isdigit()
                    width = int(fields[1]) if is_header else len(fields) - 1
                    if is_header:
                        continue
                written = line.split(None, 1)[0]
                word = _fold(written)
                # Of "The" and "the", the lower-case entry wins, wherever it stands.
                is_new = word not in vectors and (word in wanted or number <= spare)
                if is_new or (word in vectors and written == word):
                    vectors |= _entry(line, word, width)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(
            f"{path}, line {max(number, 1)}: {str(error)[:80]}. data.word_vectors must be UTF-8 "
            "text, each line a word and its numbers."
        ) from None
    return vectors


def _entry(line: str, word: str, width: int) -> dict[str, np.ndarray]:
    fields = line.split()
    is_phrase = len(fields) > width + 1 and not _NUMBERS_ONLY.fullmatch(line.strip())
    if is_phrase or (len(fields) == width and line[0].isspace()):
        # GloVe has a few entries with spaces in them, which no token can match.
        return {}
    vector = np.array(fields[1:], np.float32)
    if len(vector) != width or not width or not np.isfinite(vector).all():
        raise ValueError(f"expected {width or 'some'} finite numbers after the word")
    return {word: vector}


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("’", "'").lower()
