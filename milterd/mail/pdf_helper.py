"""The process that reads PDFs for `pdf.py`. It imports nothing of milterd, and talks over its standard input."""

import io
import json
import resource
import signal
from contextlib import suppress
from multiprocessing.connection import Connection

from pypdf import PdfReader

MAX_PAGES, MAX_CHARACTERS = 3, 5000
MAX_LINKS, MAX_LINK_CHARACTERS = 20, 500
CPU_SECONDS = 0.3  # For all the files of one message.
FATAL_CPU_SECONDS = 1
MEMORY_BYTES = 200 << 20
IDLE_SECONDS = 60


class _OutOfTime(BaseException):
    """This is no Exception, which pypdf would take for damage and carry on."""


def _stop(*_: object) -> None:
    raise _OutOfTime


def _read(file: bytes, texts: list[str], links: list[str]) -> None:
    """Add to the lists as it goes, so that what came before a fault is kept."""
    for page in PdfReader(io.BytesIO(file)).pages[:MAX_PAGES]:
        for annotation in page.annotations or ():
            with suppress(Exception):
                target = annotation.get_object()["/A"]["/URI"]
                links.append(target.decode("latin-1") if isinstance(target, bytes) else str(target))
        if sum(map(len, texts)) < MAX_CHARACTERS:
            with suppress(Exception):
                page.extract_text(visitor_text=lambda text, *_: texts.append(text))
            texts.append("\n")


def _plain(text: str, limit: int) -> str:
    return text.strip()[:limit].encode(errors="replace").decode()


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGPROF, _stop)
    parent = Connection(0)
    while parent.poll(IDLE_SECONDS):
        files = parent.recv()
        # No handler can run during one long call into C. This signal has none, and so ends the process.
        signal.setitimer(signal.ITIMER_VIRTUAL, FATAL_CPU_SECONDS)
        found: list[tuple[list[str], list[str]]] = [([], []) for _ in files]
        for file, (texts, links) in zip(files, found, strict=True):
            with suppress(_OutOfTime, Exception):
                try:
                    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS / len(files), CPU_SECONDS / 10)
                    _read(file, texts, links)
                finally:
                    signal.setitimer(signal.ITIMER_PROF, 0)
        contents = [
            (_plain("".join(texts), MAX_CHARACTERS), [_plain(link, MAX_LINK_CHARACTERS) for link in links[:MAX_LINKS]])
            for texts, links in found
        ]
        parent.send_bytes(json.dumps(contents).encode())


if __name__ == "__main__":
    main()
