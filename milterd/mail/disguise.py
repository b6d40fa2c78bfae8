"""Undo the tricks that make one word look like another to a person but not to a program."""

import re
import string
import unicodedata
from itertools import filterfalse

from milterd.mail.budget import Budget
from milterd.mail.caching import cached_large

_RUSSIAN, _AS_LATIN = "АВЕКМНОРСТУХаеорсух", "ABEKMHOPCTYXaeopcyx"
_TO_LATIN = str.maketrans(
    _RUSSIAN + "ЅІЈѕіјԁһԛԝӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυχɑɡ", _AS_LATIN + "SIJsijdhqwlABEZHIKMNOPTYXaikvopuxag"
)
_TO_CYRILLIC = str.maketrans(_AS_LATIN, _RUSSIAN)
_SYMBOLS = "αικνρυχ"  # At the edge of a word, as in the names of proteins, they are meant.
_MIN_DISGUISED_LETTERS = 4
_PUNCTUATION = str.maketrans("‘’‚“”„‐‑‒–—―", "'''\"\"\"------")
_TO_SPACES = bytes(ord(" ") if chr(byte).isspace() else byte for byte in range(256))
_TYPOGRAPHIC = re.compile("[\u2010-\u201e]")

_INVISIBLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
# In Persian and the Indic scripts, a joiner after a letter is part of the spelling.
_UNSEEN = re.compile(f"(?<=[\u0600-\u0dff])([\u200c\u200d])|[{_INVISIBLE}]+")
# The soft hyphen and the non-joiner are left out: typesetters put them inside words.
_SPLIT_WORD = re.compile(f"[A-Za-z](?![\u00ad\u200c])[{_INVISIBLE}]+[A-Za-z]")
_SMALL_CAPITALS = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ"
# The last two are the letters of real languages that stand in for a small F and Q.
_FROM_SMALL_CAPITALS = str.maketrans(_SMALL_CAPITALS + "ғǫ", "abcdefghijklmnopqrstuvwyz" + "fq")
_SMALL_CAPITAL = re.compile(f"[{_SMALL_CAPITALS}]")
_PHONETIC = re.compile("[\u0250-\u02ff]")
# These alphabets are in brackets, in black circles, in black squares, and the one that flags are made of.
_ENCLOSED_A = (0x249C, 0x1F110, 0x1F150, 0x1F170, 0x1F1E6)
_FROM_ENCLOSED = {first + at: letter for first in _ENCLOSED_A for at, letter in enumerate(string.ascii_lowercase)}
_STYLED = "\u249c-\u24e9\U0001d400-\U0001d7cb\U0001f110-\U0001f189"
_FLAG_LETTER = "[\U0001f1e6-\U0001f1ff]"
# A flag is two such letters that touch, so three that do not are a word.
_STYLED_WORD = re.compile(f"(?:[{_STYLED}]\ufe0f?){{3}}|(?:{_FLAG_LETTER}[{_INVISIBLE}]++){{2}}{_FLAG_LETTER}")
_RARE = re.compile(f"[{_INVISIBLE}{_STYLED}{_SMALL_CAPITALS}{_FLAG_LETTER[1:-1]}]")
_MIN_SMALL_CAPITALS = 3
_NORMALISED_AT_ONCE = 100  # Normalising takes quadratic time in a run of combining marks.
_STEPS_PER_WORD = 6
_LOOSE_MARKS = re.compile("[\u0300-\u036f](?<=[a-zA-Z].)[\u0300-\u036f]*")
_LETTERS = re.compile("[A-Za-z\u00c0-\u02af\u0370-\u052f]+")
_LATIN = re.compile("[A-Za-z]")
_OTHER_ALPHABET = re.compile("[\u0251\u0261\u0370-\u052f]")
# Scripts written without spaces, then symbols. Each character becomes a word, so word pairs are character pairs.
_STANDS_ALONE = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
    "\u00a1-\u00bf\u2010-\u2bff\ufffd\U0001f000-\U0001faff])"
)


def _one_alphabet(letters: re.Match[str]) -> str:
    word = letters[0]
    if len(word) < _MIN_DISGUISED_LETTERS or not (_LATIN.search(word) and _OTHER_ALPHABET.search(word.strip(_SYMBOLS))):
        return word
    if not _OTHER_ALPHABET.search(latin := word.translate(_TO_LATIN)):
        return latin
    return word if _LATIN.search(cyrillic := word.translate(_TO_CYRILLIC)) else cyrillic


def _without_rare_characters(word: str) -> tuple[str, str | None]:
    """Remove invisible characters, and turn back the styled letters that Unicode's own normalising leaves."""
    disguise = "invisible-characters" if _SPLIT_WORD.search(word) else None
    if _STYLED_WORD.search(word):
        disguise = "look-alike-letters"
    word = "".join(filter(None, _UNSEEN.split(word))).translate(_FROM_ENCLOSED)
    small_capitals = len(_SMALL_CAPITAL.findall(word))
    if small_capitals and not _PHONETIC.search(plain := word.translate(_FROM_SMALL_CAPITALS)):
        return plain, "look-alike-letters" if small_capitals >= _MIN_SMALL_CAPITALS else disguise
    return word, disguise


def _normalised(word: str) -> str:
    if len(word) <= _NORMALISED_AT_ONCE:
        return unicodedata.normalize("NFKC", word)
    return "".join(
        [_normalised(word[at : at + _NORMALISED_AT_ONCE]) for at in range(0, len(word), _NORMALISED_AT_ONCE)]
    )


@cached_large
def _unmask(word: str) -> tuple[str, str | None]:
    word, disguise = _without_rare_characters(word) if _RARE.search(word) else (word, None)
    word = _normalised(word)
    if _LATIN.search(word):
        word = _LOOSE_MARKS.sub("", word)
        if _OTHER_ALPHABET.search(word) and (plain := _LETTERS.sub(_one_alphabet, word)) != word:
            word, disguise = plain, "look-alike-letters"
    if _TYPOGRAPHIC.search(word):
        word = word.translate(_PUNCTUATION)
    return " ".join(" ".join(_STANDS_ALONE.split(word)).split()), disguise


def plain_words(text: str, disguises: set[str], budget: Budget | None = None) -> list[str]:
    """Split at white space, with each word in its plain form. Adds the kinds of disguise met to `disguises`."""
    words = text.split()
    if text.isascii():
        return words
    plain = {}
    for word in set(filterfalse(str.isascii, words)):
        plain[word], disguise = _unmask(word)
        if disguise:
            disguises.add(disguise)
    if budget:
        budget.left -= _STEPS_PER_WORD * len(plain) + len("".join(plain)) // 4 + len("".join(plain.values()))
    return list(filter(None, map(plain.get, words, words))) if plain else words


def plain_text(text: str, disguises: set[str]) -> str:
    """Return the plain words of a text with single spaces between them."""
    if not (text := text.replace("\xa0", " ")).isascii():
        return " ".join(plain_words(text, disguises))
    # Cutting only where spaces repeat makes far fewer pieces than cutting at every word.
    stretches = text.encode().translate(_TO_SPACES).decode().split("  ")
    return " ".join(filter(None, map(str.strip, stretches)))
