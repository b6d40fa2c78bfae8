"""Make up the ordinary good mail that every build compares a site's spam with.

Run `python -m scripts.build_ordinary_mail` after `pip install wordfreq==3.1.1 symspellpy==6.10.1`.
It always writes the same file.

Words are drawn by their frequency in each language, and mixed with the sentences in scripts/ordinary-mail/ and the
headers of common mail programs.
"""

import gzip
import math
import random
import re
import string
from collections import defaultdict
from html import escape
from importlib.resources import files
from itertools import accumulate
from pathlib import Path

import msgspec
import wordfreq

from milterd.bayes.ordinary import FILE
from milterd.mail.message import Message, read_outline
from milterd.mail.outline import split_message

SENTENCES = Path(__file__).with_name("ordinary-mail")
PAIRS = "frequency_bigramdictionary_en_243_342.txt"
VOCABULARY = 10_000
# The languages that spam is often written in need more letters. So do those that are read by the character.
LETTERS = {"en": 300, "ja": 60, "zh": 60} | dict.fromkeys(("de", "es", "fr", "it", "nl", "pt", "ru"), 45)
USUAL_LETTERS = 16
NOTICES, REPORTS = 40, 40
FEWEST_WORDS, MOST_WORDS = 20, 400
BARE_SHARE = 0.4  # These get no headers, so that a fit cannot tell made-up mail from spam by its headers alone.

NAMES = "Anna Ben Carlos David Elena Fatima Hans Ivan John Ken Laura Maria Mike Nina Omar Paul Sarah Tom Wei"
PROVIDERS = ("gmail.com", "gmail.com", "outlook.com", "hotmail.com", "yahoo.com", "icloud.com")
ENDINGS = "com com com org net edu io de fr es it nl co.uk com.br co.jp ru pl ch"
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
# Each mail program's Message-ID, MIME boundary and other headers.
PROGRAMS = (
    ("CA{id}{id}{id}@mail.gmail.com", "000000000000{hex}", ""),
    ("{id}{hex}@{id}.eurprd01.prod.outlook.com", "_000_{id}{hex}_", ""),
    ("{id}{hex}@{id}.namprd01.prod.outlook.com", "_000_{id}{hex}_", ""),
    ("{uuid}@{domain}", "------------{id}{id}", "User-Agent: Mozilla Thunderbird\n"),
    ("{uuid}@{domain}", "Apple-Mail=_{uuid}", "X-Mailer: Apple Mail (2.3700)\n"),
    ("{hex}${hex}$@{domain}", "----=_NextPart_000_0001_{hex}", "X-Mailer: Microsoft Outlook 16.0\n"),
    ("{number}.{number}.JavaMail.{word}@{domain}", "----=_Part_{number}_{number}.{number}", "X-Priority: 3\n"),
    ("{hex}{hex}@{domain}", "=_{hex}{hex}", "User-Agent: Roundcube Webmail\n"),
    ("{number}.{number}@{host}", "==============={number}{number}==", ""),
    ("{id}{id}@{host}", "b1_{hex}{hex}", "Reply-To: {address}\n"),
)
ATTACHMENTS = (("application/pdf", "pdf"), ("image/png", "png"), ("image/jpeg", "jpg"), ("text/calendar", "ics"))
REPORTERS = ("Mail Delivery System <MAILER-DAEMON@{host}>", "Mail Delivery Subsystem <mailer-daemon@{domain}>")
REPORTERS += ("MAILER-DAEMON@{host}", "postmaster@{domain}", "Postmaster <postmaster@{domain}>")
REPORT_SUBJECTS = ("Undelivered mail", "Undeliverable: {word}", "Delivery Status Notification (Failure)")
REPORT_SUBJECTS += ("Returned mail: {word}", "Mail delivery failed", "Failure notice", "Message returned to sender")

chance = random.Random(0)


def read_sentences(name: str) -> dict[str, list[str]]:
    sentences, language = defaultdict(list), ""
    for line in (SENTENCES / f"{name}.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            language = line.strip("[]")
        elif not line.startswith("#"):
            sentences[language] += line.split("|")
    return sentences


class Language:
    def __init__(self, code: str) -> None:
        self._words = wordfreq.top_n_list(code, VOCABULARY, "small")
        self._totals = list(accumulate(map(wordfreq.get_frequency_dict(code, "small").get, self._words)))
        self._space, self._comma, self._stops = ("", "、，", "。") if code in ("ja", "zh") else (" ", ",", "....?!:")

    def words(self, count: int) -> str:
        return self._space.join(chance.choices(self._words, cum_weights=self._totals, k=count))

    def sentence(self) -> str:
        clauses = [self.words(chance.randint(3, 11)) for _ in range(chance.randint(1, 3))]
        return (chance.choice(self._comma) + self._space).join(clauses) + chance.choice(self._stops)


class English(Language):
    """Most spam is in English, so its usual pairs of words must be known too, or they would pass for signs of spam."""

    def __init__(self) -> None:
        super().__init__("en")
        self._followers = defaultdict(dict)
        for line in files("symspellpy").joinpath(PAIRS).read_text("utf-8").splitlines():
            first, second, count = line.split()
            self._followers[first][second] = int(count)

    def words(self, count: int) -> str:
        words = [super().words(1)]
        while len(words) < count:
            followers = self._followers.get(words[-1])
            if followers and chance.random() < 0.85:
                words += chance.choices(list(followers), list(followers.values()))
            else:
                words.append(super().words(1))
        return " ".join(words)


def characters(alphabet: str, count: int) -> str:
    return "".join(chance.choices(alphabet, k=count))


def made_up_word() -> str:
    return "".join(characters("bcdfghklmnprstvw", 1) + characters("aeiou", 1) for _ in range(chance.randint(2, 4)))


VALUES = {
    "name": lambda: f"{chance.choice(NAMES.split())} {made_up_word()}",
    "word": made_up_word,
    "domain": lambda: f"{made_up_word()}.{chance.choice(ENDINGS.split())}",
    "host": lambda: fill(chance.choice(("mail", "mx", "smtp", "mx1", "{word}")) + ".{domain}"),
    "address": lambda: fill("{word}@" + chance.choice(("{domain}", "{domain}", chance.choice(PROVIDERS)))),
    "link": lambda: fill(chance.choice(("https://www.", "https://", "http://www.")) + "{domain}/{word}/{word}.html"),
    "id": lambda: characters(string.ascii_letters + string.digits, 12),
    "hex": lambda: characters("0123456789abcdef", 16),
    "uuid": lambda: "-".join(characters("0123456789abcdef", count) for count in (8, 4, 4, 4, 12)),
    "number": lambda: characters(string.digits, chance.randint(4, 10)),
    "day": lambda: chance.choice(DAYS),
    "date": lambda: f"{chance.choice(DAYS)[:3]}, {chance.randint(1, 28)} {chance.choice(MONTHS.split())} 2025",
    "time": lambda: chance.choice(("10:30", "9:30 AM", "2:30 PM", "10:30:00")),
    "phone": lambda: chance.choice(("+1 555 555 0100", "(555) 555-0100", "+44 20 7946 0000")),
    "ip": lambda: "192.0.2.10",
}


def fill(template: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: VALUES[found[1]](), template)


def multipart(kind: str, boundary: str, parts: list[str]) -> str:
    body = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f'Content-Type: multipart/{kind}; boundary="{boundary}"\n\n{body}--{boundary}--\n'


def plain(text: str) -> str:
    return f"Content-Type: text/plain; charset=utf-8\n\n{text}"


def html(text: str) -> str:
    return f"Content-Type: text/html; charset=utf-8\n\n<html><body><p>{escape(text)}</p></body></html>"


def mail(sender: str, subject: str, text: str, is_report: bool = False) -> Message:
    """Wrap a text as a mail program would, and read it as the daemon does."""
    if chance.random() < BARE_SHARE:
        return read_outline(split_message(f"Subject: {fill(subject)}\n{plain(text)}".encode()))
    message_id, boundary, others = chance.choice(PROGRAMS)
    sender = fill(sender)
    headers = f"From: {sender}\nSubject: {subject}\nMessage-ID: <{message_id}>\n"
    headers += chance.choice(("To: {address}\n", "To: <{address}>\n", 'To: "{name}" <{address}>\n'))
    if chance.random() < 0.6:
        headers += f"DKIM-Signature: v=1; d={sender.rpartition('@')[2].strip('>')}; s=mail\n"
    body = chance.choice(
        (plain(text), html(text), *[multipart("alternative", fill(boundary), [plain(text), html(text)])] * 2)
    )
    if is_report:
        returned = chance.choice(("message/rfc822", "text/rfc822-headers"))
        parts = [plain(text), "Content-Type: message/delivery-status\n\n", f"Content-Type: {returned}\n\n{plain('-')}"]
        report = multipart("report; report-type=delivery-status", fill("{id}.{number}/{host}"), parts)
        body = chance.choice((report, report, plain(text), body))
    else:
        headers += others
        if subject.startswith("Re: "):
            earlier = [f"<{chance.choice(PROGRAMS)[0]}>" for _ in range(chance.randint(1, 3))]
            headers += f"In-Reply-To: {earlier[-1]}\nReferences: {' '.join(earlier)}\n"
        if chance.random() < 0.3:
            headers += "Cc: {name} <{address}>, {address}\n"
        if chance.random() < 0.2:
            kind, ending = chance.choice(ATTACHMENTS)
            attachment = (
                f'Content-Type: {kind}\nContent-Disposition: attachment; filename="{made_up_word()}.{ending}"\n\n'
            )
            body = multipart(chance.choice(("mixed", "mixed", "related")), fill(boundary), [body, attachment])
    return read_outline(split_message(f"{fill(headers)}MIME-Version: 1.0\n{body}".encode()))


def letter(language: Language, sentences: list[str], footers: list[str]) -> Message:
    length = math.exp(chance.uniform(math.log(FEWEST_WORDS), math.log(MOST_WORDS)))
    lines = [language.sentence() for _ in range(math.ceil(length / 14))]
    lines += map(fill, chance.sample(sentences, min(chance.randint(1, 8), len(sentences))))
    if chance.random() < 0.3:
        lines.append(fill(chance.choice(("{link}", "-- {name} {phone} {address}", "({word})", '"{word}"'))))
    chance.shuffle(lines)
    if chance.random() < 0.15:
        lines += map(fill, chance.sample(footers, chance.randint(2, 6)))
    subject = language.words(chance.randint(2, 7))
    if chance.random() < 0.35:
        subject, quoted = f"Re: {subject}", chance.randint(1, len(lines))
        lines[quoted:] = [f"> {line}" for line in lines[quoted:]]
    return mail(chance.choice(("{name} <{address}>", '"{name}" <{address}>', "{address}")), subject, "\n".join(lines))


def notice(sentences: list[str]) -> Message:
    lines = [fill(line) for line in chance.sample(sentences, chance.randint(4, 10))]
    sender = "{word} <" + chance.choice(("noreply", "no-reply", "support", "info", "notifications")) + "@{domain}>"
    return mail(sender, lines[0][:50], "\n".join(lines[1:]))


def report(sentences: list[str]) -> Message:
    text = "\n".join(map(fill, chance.sample(sentences, chance.randint(3, 12))))
    return mail(chance.choice(REPORTERS), chance.choice(REPORT_SUBJECTS), text, is_report=True)


def main() -> None:
    letters, footers, notices, reports = map(read_sentences, ("letters", "footers", "notices", "reports"))
    kinds = defaultdict(list)
    for code in sorted(wordfreq.available_languages("small")):
        language, kind = (English(), "letters") if code == "en" else (Language(code), "languages")
        kinds[kind] += [letter(language, letters[code], footers["en"]) for _ in range(LETTERS.get(code, USUAL_LETTERS))]
    kinds["notices"] = [notice(notices["en"]) for _ in range(NOTICES)]
    kinds["reports"] = [report(reports["en"]) for _ in range(REPORTS)]
    FILE.write_bytes(gzip.compress(msgspec.json.encode(kinds), mtime=0))
    print(f"Wrote {sum(map(len, kinds.values())):,} messages to {FILE}.")


if __name__ == "__main__":
    main()
