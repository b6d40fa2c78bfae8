"""The command line. A command's module is imported only when it is run, so that each starts quickly."""

import gc
import importlib
import io
import os
import sys

import click

from milterd.errors import MilterdError, fix_for
from milterd.text import printable

# Each is the function of that name in the module of that name.
_COMMANDS = [
    *("serve", "train", "score", "explain", "evaluate", "learn", "model"),
    *("quarantine", "senders", "outgoing", "trace", "recall", "report", "shadow"),
    *("status", "doctor", "dovecot", "web", "database"),
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"milterd.cli.{cmd_name}"), cmd_name)
        return command


@click.group(
    "milterd", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="milterd")
def commands() -> None:
    """A naive Bayes spam filter for Postfix and Sendmail."""


def main() -> None:
    # Nothing here multiplies large matrices, and BLAS threads cost time to start, memory, and a safe fork.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(20_000)  # Mail makes few cycles, and imports and bulk work make very many objects.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Mail may hold letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="milterd")
    except MilterdError as error:
        sys.exit(f"milterd: {printable(error)}")
    except OSError as error:
        where = f"{printable(error.filename)}: " if error.filename else ""
        sys.exit(f"milterd: {where}{error.strerror or error}; {fix_for(error)}")
