"""Made-up values for the braces in a text."""

import random
import re
import string
import uuid
from collections.abc import Callable

from scripts.starter_mail.texts import stock

_BRACES = re.compile(r"\{([^{}]+)\}")
_LETTERS_AND_DIGITS = string.ascii_letters + string.digits


class Values:
    """The people and hosts of one message stay the same throughout it. Numbers and dates are new each time."""

    def __init__(self, language: str, chance: random.Random) -> None:
        self._language, self._chance = language, chance
        self._fresh: dict[str, Callable[[], str]] = {
            "n": lambda: self._drawn(string.digits, 5, 10),
            "d": lambda: str(chance.randint(2, 29)),
            "code": lambda: self._drawn(string.digits, 6, 6),
            "ref": lambda: self._drawn(string.ascii_uppercase + string.digits, 6, 10),
            "track": lambda: self.fill("{{n}{n}|1Z{ref}{n}|JJD{n}{n}|RR{n}DE|3S{ref}|00340{n}{n}|LX{n}CN|H0{n}}"),
            "id": lambda: self._drawn(_LETTERS_AND_DIGITS, 10, 24),
            "hex": lambda: self._drawn("0123456789abcdef", 12, 16),
            "uuid": lambda: str(uuid.UUID(int=chance.getrandbits(128))),
            "letters": lambda: self._drawn(string.ascii_lowercase, 4, 9),
            "time": lambda: f"{chance.randint(7, 20):02}:{chance.choice(('00', '15', '30', '42'))}",
            "phone": lambda: re.sub("#", lambda _: chance.choice(string.digits), self.pick("phone")),
            "ip": lambda: ".".join(str(chance.randint(2, 220)) for _ in range(4)),
            "other": lambda: f"{self.pick('first')} {self.pick('last')}",
            "somewhere": self._firm,
        }
        company, first, last, you = self.pick("word") + self.pick("trade"), *map(self.pick, ("first", "last", "first"))
        self.fixed = {"first": first, "last": last, "name": f"{first} {last}", "you": you, "company": company.title()}
        self.fixed |= {"yourname": f"{you} {self.pick('last')}", "firm": f"{company}.{self.pick('ending')}"}
        self.fixed |= {"user": self._user(), "myuser": self._user(), "mydomain": self._firm()}
        self.fixed["me"] = self.fill("{myuser}@{mydomain}")
        self.fixed |= {topic: self.pick(topic) for topic in ("free", "junk", "hosted", "city", "street")}
        self.fixed["bad"] = self.pick("bad")

    def _drawn(self, alphabet: str, fewest: int, most: int) -> str:
        return "".join(self._chance.choices(alphabet, k=self._chance.randint(fewest, most)))

    def _firm(self) -> str:
        return self.fill("{word}{|-|}{trade}.{ending}")

    def _user(self) -> str:
        first, last = (self._chance.choice(stock("en", topic)).lower() for topic in ("first", "last"))
        return self.fill(self._chance.choice((first, f"{first}.{last}", first[0] + last, first + last + "{d}")))

    def pick(self, topic: str) -> str:
        return self.fill(self._chance.choice(stock(self._language, topic)))

    def _value(self, found: re.Match[str]) -> str:
        name = found[1]
        if "|" in name:
            return self._chance.choice(name.split("|"))
        return self._fresh[name]() if name in self._fresh else self.fixed.get(name) or self.pick(name)

    def fill(self, text: str) -> str:
        """Fill the braces from the inside out."""
        while _BRACES.search(text):
            text = _BRACES.sub(self._value, text)
        return text
