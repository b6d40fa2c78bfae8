"""What the starter model knows, in the form in which a site's fit starts from it. scripts/build_starter.py makes it."""

import gzip
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from milterd.bayes import STARTER
from milterd.bayes.weighted import Floats
from milterd.mail.message import Message

BITS = 21
COUNTS, MAIL = "counts.npz", "mail.json.gz"

WrittenMail = list[tuple[bool, Message]]
"""Model-written messages, each with whether it is spam."""


class Starter(NamedTuple):
    samples: int
    spam: NDArray[np.uint16]
    """For each slot, how many of the starter's spams have it."""
    ham: NDArray[np.uint16]
    learned: Floats
    """For each slot, its learned term."""
    mail: WrittenMail


def written_mail(folder: Path = STARTER) -> WrittenMail:
    return msgspec.json.decode(gzip.decompress((folder / MAIL).read_bytes()), type=WrittenMail)


def read_starter(folder: Path = STARTER) -> Starter:
    learned = np.load(folder / "vector.npy")[:, 0].take(np.load(folder / "rows.npy"))
    with np.load(folder / COUNTS) as counts:
        return Starter(int(counts["samples"]), counts["spam"], counts["ham"], learned, written_mail(folder))
