"""Start `milterd serve --demo` on a private socket, send it messages as a mail server would, and show the verdicts."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milter_client import MilterClient, Reply

from milterd.errors import MilterdError
from milterd.mailboxes.sources import Source
from milterd.text import printable

MAIL = Path(__file__).parent / "demo-mail"


@contextmanager
def demo_milter() -> Iterator[str]:
    """Give the socket's path once the milter is listening."""
    with tempfile.TemporaryDirectory(prefix="milterd-", dir="/tmp") as folder:  # A socket's path must be short.
        path = f"{folder}/milter.sock"
        command = ["milterd", "serve", "--demo", "--workers", "1", "--socket", f"unix:{path}"]
        print("$", *command, flush=True)
        with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            try:
                for line in daemon.stderr:
                    print(line, end="", flush=True)
                    if "listening on" in line:
                        break
                else:
                    raise MilterdError("the milter did not start, for the reason above")
                yield path
            finally:
                daemon.terminate()
                daemon.communicate()


def show(name: str, reply: Reply) -> None:
    if not reply.header("X-Spam-Status"):
        raise MilterdError(f"{name} got no verdict, for the reason above")
    verdict = "SPAM" if reply.header("X-Spam-Flag") else "HAM"
    print(f"\n{verdict}: {printable(name)}")
    added = [(edit.name, edit.value.strip()) for edit in reply.edits if edit.kind == "add"]
    for header, value in [("From", reply.header("From")), ("Subject", reply.header("Subject"))]:
        print(f"    {header}: {printable(value or '')}")
    for header, value in added:
        print(f"  + {header}: {value}")


def main(paths: list[str]) -> None:
    messages = [(Path(path).name, Source(path, path).read()) for path in paths]
    with demo_milter() as socket, MilterClient(socket) as client:
        for name, raw in messages:
            show(name, client.send(raw))
    print("\nThe milter added the lines marked +. That was the starter model: train it on your own mail with")
    print("  .venv/bin/milterd train --store STORE --spam JUNK_FOLDER --ham INBOX")


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or [str(MAIL / "spam.eml"), str(MAIL / "ham.eml")])
    except (MilterdError, OSError) as error:
        sys.exit(f"demo: {printable(error)}")
