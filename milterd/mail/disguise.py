"""Undo the tricks that make one word look like another to a person but not to a program."""

import re
import unicodedata
from itertools import filterfalse

from milterd.mail.memo import remembered

_RUSSIAN, _AS_LATIN = "АВЕКМНОРСТУХаеорсух", "ABEKMHOPCTYXaeopcyx"
_TO_LATIN = str.maketrans(
    _RUSSIAN + "ЅІЈѕіјԁһԛԝӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυχɑɡ", _AS_LATIN + "SIJsijdhqwlABEZHIKMNOPTYXaikvopuxag"
)
_TO_CYRILLIC = str.maketrans(_AS_LATIN, _RUSSIAN)
_SYMBOLS = "αικνρυχ"  # At the edge of a word, as in the names of proteins, they are meant.
_MIN_DISGUISED_LETTERS = 4
_PUNCTUATION = str.maketrans("‘’‚“”„‐‑‒–—―", "'''\"\"\"------")

_INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
# In Persian and the Indic scripts, a joiner after a letter is part of the spelling.
_UNSEEN = re.compile(f"(?<=[\u0600-\u0dff])([\u200c\u200d])|[{_INVISIBLE}]+")
# The soft hyphen and the non-joiner are left out: typesetters put them inside words.
_SPLIT_WORD = re.compile(f"[A-Za-z](?![\u00ad\u200c])[{_INVISIBLE}]+[A-Za-z]")
_STYLED_LETTER = re.compile("[\u24b6-\u24e9\U0001d400-\U0001d7cb]{3}")
_LOOSE_MARKS = re.compile("(?<=[a-zA-Z])[\u0300-\u036f]+")
_LETTERS = re.compile("[A-Za-z\u00c0-\u02af\u0370-\u052f]+")
_LATIN = re.compile("[A-Za-z]")
_OTHER_ALPHABET = re.compile("[\u0251\u0261\u0370-\u052f]")
# Scripts written without spaces, then symbols. Each character becomes a word, so word pairs are character pairs.
_STANDS_ALONE = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
    "\u00a1-\u00bf\u2010-\u2bff\ufffd\U0001f000-\U0001faff]"
)


def _one_alphabet(letters: re.Match[str]) -> str:
    word = letters[0]
    if len(word) < _MIN_DISGUISED_LETTERS or not (_LATIN.search(word) and _OTHER_ALPHABET.search(word.strip(_SYMBOLS))):
        return word
    if not _OTHER_ALPHABET.search(latin := word.translate(_TO_LATIN)):
        return latin
    return word if _LATIN.search(cyrillic := word.translate(_TO_CYRILLIC)) else cyrillic


@remembered
def _unmask(word: str) -> tuple[str, str | None]:
    disguise = "invisible-characters" if _SPLIT_WORD.search(word) else None
    if _STYLED_LETTER.search(word):
        disguise = "look-alike-letters"
    word = _LOOSE_MARKS.sub("", unicodedata.normalize("NFKC", _UNSEEN.sub(lambda found: found[1] or "", word)))
    if _OTHER_ALPHABET.search(word) and (plain := _LETTERS.sub(_one_alphabet, word)) != word:
        word, disguise = plain, "look-alike-letters"
    spaced = _STANDS_ALONE.sub(lambda found: f" {found[0]} ", word.translate(_PUNCTUATION))
    return " ".join(spaced.split()), disguise


def plain_words(text: str, disguises: set[str]) -> list[str]:
    """Split at white space, with each word in its plain form. Adds the kinds of disguise met to `disguises`."""
    words = text.split()
    if text.isascii():
        return words
    plain = {}
    for word in set(filterfalse(str.isascii, words)):
        plain[word], disguise = _unmask(word)
        if disguise:
            disguises.add(disguise)
    return list(filter(None, map(plain.get, words, words)))
