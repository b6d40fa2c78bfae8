"""Build the starter model that ships in milterd/bayes/shipped/: `python -m scripts.build_starter`.

Run it again after any change to the tokens, the fitting or the written mail. Of the public corpora only counts and
weights are kept, by hashed slot, and none for a token that fewer than three messages have.
"""

import gzip
import random
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from milterd.bayes import STARTER
from milterd.bayes.calibrate import calibrate
from milterd.bayes.fitting import Example, WeightedFitter
from milterd.bayes.packed import PackedTokens
from milterd.bayes.starter import BITS, COUNTS, MAIL, Starter, WrittenMail
from milterd.bayes.tokens import Region, tokenize
from milterd.bayes.weighted import Floats
from milterd.mail.message import TOKENIZER_VERSION, Message, read_outline
from milterd.mail.outline import split_message
from milterd.mailboxes.folders import find_messages
from milterd.models.generations import write_generation
from milterd.models.manifests import Manifest

from scripts.starter_mail import written_mail  # isort: skip
from tests.rigs import corpora

CORPORA = ("spamassassin", "recent-spam", "notices", "bounces")
"""The only ones whose terms allow a model of them to ship."""
_COPIES, _SHIPPED_COPIES = 9, 2  # Variations of each written text.
_LEAST_SIGHTINGS = 3
_STAND_IN = re.compile(r"\bu[a-p]{7}(?=@)")  # Where a corpus has replaced the name of a mailbox.
_SENDERS_MAILBOX = re.compile(r"^from: .*?([\w.-]+)@", re.MULTILINE)
_CENSORED_HEADERS = re.compile(r"\[removed\]|^from: $", re.MULTILINE)


class _StarterFitter(WeightedFitter):
    _PASSES = 15

    def _scales(self, ratio: Floats) -> Floats:
        """Spread the weight over more tokens, and more of it over headers, than a site's fit does.

        The written mail has every mail program in both classes, which a site's samples have not. On spam from
        elsewhere this catches 8 more in 100, for as much good mail flagged.
        """
        scales: Floats = super()._scales(np.sqrt(ratio**2 + 4))
        return np.where(self._regions == Region.HEADER, 5 * scales, scales)


def _read(raw: bytes) -> Message:
    return read_outline(split_message(raw))


def read_written(copies: int = _SHIPPED_COPIES) -> WrittenMail:
    """Every third message goes without its headers, so that a model learns to judge a text by itself too."""
    mail = [(each.spam, _read(each.raw)) for each in written_mail(copies)]
    return [(spam, message if at % 3 else replace(message, fields="")) for at, (spam, message) in enumerate(mail)]


def public_mail(names: Iterable[str]) -> list[tuple[bool, Message]]:
    entries = [entry for name in names for entry in corpora.entries(name)]
    return [(entry.is_spam, _read(find_messages(str(entry.path))[0].read())) for entry in entries]


def without_marks(public: list[tuple[bool, Message]], written: WrittenMail) -> list[tuple[bool, Message]]:
    """Hide what publishers did to their mail. Most of it is in spam, and a model would take it for evidence."""
    names, chance = [name for _, each in written for name in _SENDERS_MAILBOX.findall(each.fields)], random.Random(0)

    def cleaned(message: Message) -> Message:
        name = chance.choice(names)
        fields = "" if _CENSORED_HEADERS.search(message.fields) else message.fields
        parts = (_STAND_IN.sub(name, each.replace("[removed]", "")) for each in (fields, message.subject, message.text))
        return replace(message, **dict(zip(("fields", "subject", "text"), parts, strict=True)))

    return [(spam, cleaned(message)) for spam, message in public]


def write_starter(folder: Path, mail: list[tuple[bool, Message]], shipped: WrittenMail) -> None:
    tokens = [tokenize(message.with_doubtful(), BITS) for _, message in mail]
    counts = np.zeros((2, 1 << BITS), np.uint16)
    for (spam, _), slots in zip(mail, tokens, strict=True):
        counts[int(not spam), slots] += 1
    is_kept = counts.sum(0) >= _LEAST_SIGHTINGS
    packed = PackedTokens()
    for slots in tokens:
        packed.append(slots[is_kept[slots]])
    nothing = Starter(0, *np.zeros_like(counts), np.zeros(1 << BITS, np.float32), [])
    fitter = _StarterFitter(packed, [Example(spam) for spam, _ in mail], [()] * len(mail), BITS, nothing)
    classifier = fitter.fit(range(len(mail)), spam_prior=0.5)
    manifest = Manifest(
        tokenizer=TOKENIZER_VERSION,
        id="starter",
        created=0,
        kind="weighted",
        origin="starter",
        spam=0,
        ham=0,
        spam_prior=classifier.spam_prior,
        scale=calibrate([], [], classifier.prior_log_odds, heavy_tailed=False),
    )
    write_generation(folder, classifier, manifest)
    np.savez_compressed(folder / COUNTS, samples=len(mail), spam=counts[0] * is_kept, ham=counts[1] * is_kept)
    (folder / MAIL).write_bytes(gzip.compress(msgspec.json.encode(shipped), mtime=0))


def build_starter(folder: Path, names: Iterable[str] = CORPORA) -> None:
    written = read_written(_COPIES)
    write_starter(folder, without_marks(public_mail(names), written) + written, read_written())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build_starter(Path(scratch, "starter"))
        for path in Path(scratch, "starter").iterdir():
            shutil.copyfile(path, STARTER / path.name)  # A store's files are private, and these must not be.
