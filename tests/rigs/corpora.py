"""Public corpora, unpacked once into the cache, and their two train and test splits.

Archives are looked for in the folder named by MILTERD_CORPORA, or else in ../shared/corpora.
"""

import os
from pathlib import Path
from typing import NamedTuple

from tests.rigs.machine import CHECKOUT, Unavailable, cached_directory, need_program, output_of

SPLITS = ("holdout", "future")


class Entry(NamedTuple):
    label: str
    path: Path

    @property
    def is_spam(self):
        return self.label == "spam"

    def read(self):
        return self.path.read_bytes()


def unpacked(name):
    """The folder that NAME.tar.xz unpacks to."""
    archive = Path(os.environ.get("MILTERD_CORPORA", CHECKOUT.parent / "shared/corpora")) / f"{name}.tar.xz"

    def unpack(folder):
        if not archive.exists():
            raise Unavailable(f"there is no {archive}: set MILTERD_CORPORA to the folder that holds it")
        need_program("xz", "xz-utils")
        output_of("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", folder)

    return cached_directory(f"corpus-{name}", unpack) / name


def read_index(index):
    lines = Path(index).read_text(encoding="utf-8-sig").splitlines()
    folder = Path(index).resolve().parent
    rows = (line.strip().split(maxsplit=1) for line in lines if line.strip())
    return [Entry(label.lower(), folder / path) for label, path in rows]


def write_index(index, entries):
    index.write_text("".join(f"{entry.label} {entry.path}\n" for entry in entries))
    return index


def entries(name):
    """A labelled corpus, in arrival order."""
    return read_index(unpacked(name) / "index")


def evenly(items, most):
    return items if len(items) <= most else [items[at * len(items) // most] for at in range(most)]


def of_class(labelled, label):
    return [entry for entry in labelled if entry.label == label]


def interleaved(*lists):
    places = [(at / len(items), item) for items in lists for at, item in enumerate(items)]
    return [item for _, item in sorted(places, key=lambda place: place[0])]


def mixed_site():
    """The samples of a site with modern spam, and good mail of several kinds."""
    earlier, _ = split(entries("list"), "future")
    ham = {"spamassassin": 1500, "enron": 1000, "spanish": 500, "bounces": 100}
    return interleaved(
        evenly(of_class(earlier, "spam"), 2200),
        evenly(of_class(earlier, "ham"), 1000),
        *(evenly(of_class(entries(name), "ham"), count) for name, count in ham.items()),
    )


def mime_samples():
    return sorted(unpacked("mime").rglob("*.eml"))


def split(labelled, name):
    """Return (train, test). Holdout tests on three messages of every ten; future, on the last 30%."""
    first_future = len(labelled) * 7 // 10
    is_test = {"holdout": lambda number: number % 10 >= 7, "future": lambda number: number >= first_future}[name]
    train, test = [], []
    for number, entry in enumerate(labelled):
        (test if is_test(number) else train).append(entry)
    return train, test
