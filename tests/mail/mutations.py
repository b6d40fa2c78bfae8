"""Real mail with seeded damage, to show that no page crashes or stalls the parser, which is written in C.

Run it for a longer trial than the tests make: `python -m tests.mail.mutations 100000`.
"""

import faulthandler
import random
import sys
import time

from milterd.mail.display import display
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.mail.parts import Outline, Part
from tests.rigs import corpora

CORPORA = ("notices", "recent-spam", "spamassassin")
INSERTED = [
    *(bytes([mark]) for mark in b"<>/\"'\\(){}[];:,!@&#=\0\r\xff"),
    *b"<table> </table> <td> <tr> <select> <svg> <math> <template> </template> <frameset> <b> </b> <a> </a>".split(),
    *b"</p> <form> <style> </style> <script> <noscript> <textarea> <plaintext> <!-- --> <![CDATA[ &#x110000;".split(),
    *b"<body> <html> <foreignObject> <p> :not( :nth-child( var(--a) calc( @media \xf0\x9f\x92\xa9".split(),
]


def real_pages(names):
    outlines = (split_message(entry.read()) for name in names for entry in corpora.entries(name))
    return [
        part.text().encode() for outline in outlines for part in outline.parts if part.type == "text/html" and part.body
    ]


def mutated(pages, seed):
    chance = random.Random(seed)
    page = bytearray(chance.choice(pages))
    for _ in range(chance.randint(1, 30)):
        at, other = chance.randint(0, len(page)), chance.choice(pages)
        start = chance.randint(0, len(other))
        piece = chance.choice([b"", chance.choice(INSERTED), other[start : start + chance.randrange(300)]])
        page[at : at + chance.choice([0, 0, 1, 40])] = piece * chance.choice([1, 1, 1, 1, 1, 30])
    return bytes(page)


def main(count, names):
    faulthandler.enable()
    pages, slowest = real_pages(names), 0
    for seed in range(count):
        outline = Outline([], [Part("text/html", "utf-8", body=mutated(pages, seed))], [])
        start = time.process_time()
        assert "sign:unreadable-part" not in read_outline(outline).facts, seed
        slowest = max(slowest, time.process_time() - start)
        if seed % 10 == 0:
            display(outline).text.encode()
    print(f"{count:,} mutations of {len(pages):,} pages were read, the slowest in {slowest:.3f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:] or CORPORA)
