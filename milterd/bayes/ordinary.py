"""Made-up good mail of the kinds that any site may get, which scripts/build_ordinary_mail.py writes.

Its words come from the wordfreq and symspellpy packages, under the licences in ordinary.LICENSE.
"""

import gzip
from pathlib import Path

import msgspec

from milterd.mail.message import Message

FILE = Path(__file__).with_name("ordinary.json.gz")
LETTERS = "letters"
"""The kind that holds the letters in English."""


def ordinary_mail() -> dict[str, list[Message]]:
    """Return the messages by their kind, as `advice.KIND_NAMES` lists them."""
    return msgspec.json.decode(gzip.decompress(FILE.read_bytes()), type=dict[str, list[Message]])
