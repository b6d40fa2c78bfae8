"""The textbook model's exchange form: text files of one number a line, beside the vocabulary."""

import math
from pathlib import Path

import numpy as np

from milterd.bayes.textbook import Textbook, Vocabulary
from milterd.models.manifests import ModelError

VOCABULARY, PRIOR = "vocabulary.txt", "prior.txt"
PROBABILITIES = ("prob-spam.txt", "prob-ham.txt", "prob-all.txt")
READY = "ready"
_MAX_FILE_MIB = 32


def probability_files(classifier: Textbook) -> dict[str, bytes]:
    columns = dict(zip(PROBABILITIES, np.exp(classifier.log_prob).T.tolist(), strict=True))
    lines = {VOCABULARY: classifier.vocabulary.words, **columns, PRIOR: [classifier.spam_prior]}
    return {name: "".join(f"{line}\n" for line in content).encode() for name, content in lines.items()}


def read_file(path: Path, most_mib: int) -> bytes:
    try:
        if path.stat().st_size > most_mib << 20 or not path.is_file():
            raise ModelError(f"{path} is not a plain file of at most {most_mib} MiB", "use a smaller model")
        return path.read_bytes()
    except OSError as error:
        fix = "`milterd model export` shows the files needed"
        raise ModelError(f"cannot read {path}: {error.strerror}", fix) from None


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        text = read_file(path, _MAX_FILE_MIB).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def content_hash(folder: Path) -> str:
    """Saving the files again with other line ends leaves the result the same."""
    import hashlib  # It loads OpenSSL, which those who only score do not need.

    lines = [line for name in (VOCABULARY, *PROBABILITIES, PRIOR) for _, line in _lines(folder / name)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _numbers(path: Path, expected: int) -> list[float]:
    numbers = []
    for number, line in _lines(path):
        try:
            value = float(line)
        except ValueError:
            value = math.nan
        if not 0 < value <= 1:
            raise ModelError(
                f"{path}, line {number}: found {line[:40]!r}", "write one probability above 0, like 0.0125"
            )
        numbers.append(value)
    if len(numbers) != expected:
        raise ModelError(f"{path} has {len(numbers)} numbers where {expected} belong", "write the whole file again")
    return numbers


def read_probability_files(folder: Path) -> Textbook:
    words: dict[str, int] = {}
    for number, line in _lines(folder / VOCABULARY):
        if len(line.split()) > 1 or words.setdefault(line.lower(), number) != number:
            raise ModelError(
                f"{folder / VOCABULARY}, line {number}: found {line[:40]!r}", "write each word once, one a line"
            )
    if not words:
        raise ModelError(f"{folder / VOCABULARY} is empty", "write one word a line")
    (prior,) = _numbers(folder / PRIOR, 1)
    if prior == 1:
        raise ModelError(f"{folder / PRIOR} says that all mail is spam", "write the share that is, like 0.55")
    columns = [_numbers(folder / name, len(words)) for name in PROBABILITIES]
    return Textbook(prior, Vocabulary(list(words)), np.log(np.array(columns).T))
