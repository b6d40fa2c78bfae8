"""A message to the weighted model's tokens: words, word pairs and byte 4-grams, hashed to slots in one pass.

The slots form four equal regions, so that fitting can weigh a token by its kind without knowing its text.
"""

from enum import IntEnum
from functools import cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from milterd.mail.message import Message

Tokens = NDArray[np.uint32]

MAX_FIELD_BYTES = 3000
MAX_FACT_BYTES = 3000
MAX_TEXT_BYTES = 8000
MAX_GRAM_BYTES = 2000
MAX_TOKENS = 2 * MAX_FIELD_BYTES + MAX_FACT_BYTES + MAX_TEXT_BYTES + MAX_GRAM_BYTES


class Region(IntEnum):
    HEADER = 0
    PAIR = 1
    WORD = 2
    GRAM = 3


# Every digit reads as 0, so that no date, time or serial number is evidence.
_FOLDED = bytes.maketrans(b"123456789", b"000000000")
_IN_WORDS = bytes(_FOLDED[byte] if byte > 127 or chr(byte).isalnum() or byte in b"$'" else 0 for byte in range(256))
# A fact is one word, whatever its punctuation. Upper case keeps it apart from the same word in the text.
_IN_FACTS = bytes(_FOLDED[byte] if byte > 32 else 0 for byte in range(256)).upper()

_BASE = 0x9E3779B1
_SIZE = MAX_FIELD_BYTES + MAX_FACT_BYTES + MAX_TEXT_BYTES + 4
_POWERS = np.full(_SIZE, _BASE, np.uint32).cumprod(dtype=np.uint32)
_INVERSES = np.full(_SIZE, pow(_BASE, -1, 1 << 32), np.uint32).cumprod(dtype=np.uint32)
# numpy takes an array without converting it, which for short messages costs as much as the arithmetic.
_PAIR, _MIX = np.array(0x27D4EB2F, np.uint32), np.array(0x85EBCA6B, np.uint32)


class Hashed(Struct):
    """Every occurrence of every token, with what it takes to find its text again.

    `slots` holds, in order: the headers' 4-grams and word pairs; the words of headers, facts and text; the text's
    word pairs and 4-grams.
    """

    slots: Tokens
    sections: tuple[bytes, bytes, bytes]
    """Headers, facts and text."""
    edges: NDArray[np.intp]
    """Each word's start and end, in the sections joined by single bytes."""
    first_fact: int
    first_text_word: int


def _grams(text: bytes) -> Tokens:
    return np.ndarray(max(len(text) - 3, 0), np.uint32, text.translate(_FOLDED), 0, (1,))


@cache
def _layout(bits: int) -> tuple[Tokens, Tokens]:
    """The shift that leaves a hash within one region, and where the regions start, in the order of `Hashed.slots`."""
    starts = [region << bits - 2 for region in (Region.HEADER, Region.WORD, Region.PAIR, Region.GRAM)]
    return np.array(34 - bits, np.uint32), np.array(starts, np.uint32)


def hash_message(message: Message, bits: int) -> Hashed:
    fields = message.fields.encode()[:MAX_FIELD_BYTES]
    facts = " ".join([*message.facts[::-1], message.subject]).encode()[:MAX_FACT_BYTES]
    text = f"{message.subject} {message.text}".encode()[:MAX_TEXT_BYTES]
    letters = np.frombuffer(
        b"\0%b\0%b\0%b\0" % (fields.translate(_IN_WORDS), facts.translate(_IN_FACTS), text.translate(_IN_WORDS)),
        np.uint8,
    )
    in_word = letters.astype(np.bool_)
    edges = (in_word[1:] != in_word[:-1]).nonzero()[0]
    starts = edges[::2]
    # A word's hash is the difference of two running sums, divided by the power at its start.
    sums = np.add.accumulate(letters * _POWERS[: len(letters)], dtype=np.uint32).take(edges)
    words = (sums[1::2] - sums[::2]) * _INVERSES.take(starts)
    pairs = words[:-1] * _PAIR + words[1:]
    first_fact, first_text_word = starts.searchsorted((len(fields), len(fields) + len(facts) + 1)).tolist()

    field_grams, field_pairs = _grams(fields), pairs[: max(first_fact - 1, 0)]
    text_pairs, text_grams = pairs[first_text_word:], _grams(text[:MAX_GRAM_BYTES])
    slots = np.concatenate((field_grams, field_pairs, words, text_pairs, text_grams))
    slots *= _MIX
    shift, offsets = _layout(bits)
    slots >>= shift
    in_headers = len(field_grams) + len(field_pairs) + first_fact
    slots += offsets.repeat((in_headers, len(words) - first_fact, len(text_pairs), len(text_grams)))
    return Hashed(slots, (fields, facts, text), edges, first_fact, first_text_word)


def tokenize(message: Message, bits: int) -> Tokens:
    """Return the distinct tokens in rising order, each below 2 ** bits."""
    slots = hash_message(message, bits).slots
    slots.sort()
    is_first = np.empty(len(slots), np.bool_)
    is_first[:1] = True
    np.not_equal(slots[1:], slots[:-1], is_first[1:])
    return slots.compress(is_first)


def without_headers(tokens: Tokens, bits: int) -> Tokens:
    return tokens[tokens.searchsorted(np.uint32(Region.HEADER + 1 << bits - 2)) :]
