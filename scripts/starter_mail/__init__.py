"""Model-written mail, from which the starter model learns. README.md here gives the form of the texts.

Nothing that dresses a text as a message is told whether it is spam, so no habit of the generator can give that away.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

from scripts.starter_mail.composing import compose
from scripts.starter_mail.texts import FOLDER, read_texts


class Written(NamedTuple):
    raw: bytes
    spam: bool
    kind: str
    language: str
    text: str
    """Names the text that it was made from. Cross-validation must keep the variations of one text together."""


def written_mail(copies: int = 3, seed: int = 0) -> Iterator[Written]:
    """Yield `copies` variations of each text. Adding a text leaves the variations of the others as they were."""
    for label in ("ham", "spam"):
        for path in sorted((FOLDER / label).glob("*.txt")):
            for text in read_texts(path):
                name = f"{label}/{path.stem}: {text.sender} | {text.subject}"
                for copy in range(copies):
                    raw = compose(text, random.Random(f"{seed} {copy} {name}"))
                    yield Written(raw, label == "spam", path.stem, text.language, name)
