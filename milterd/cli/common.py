"""What the commands share: the site options, output, and progress."""

import functools
import itertools
import json
import os
import pwd
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from milterd.config_file import load_config
from milterd.durations import parse_seconds
from milterd.system.owner import as_owner
from milterd.text import printable

Command = Callable[..., Any]

_JSON = json.JSONEncoder(check_circular=False, default=functools.partial(msgspec.to_builtins, enc_hook=str))


def not_blank(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    """An option's callback: an unset variable in a script must not widen a filter, or name the current folder."""
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty; give a value, or leave the option out")
    return text or ""


config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Settings [/etc/milterd/milterd.yaml].",
)
store_option = click.option(
    "--store",
    "store_path",
    type=click.Path(),
    callback=lambda context, option, text: Path(text) if not_blank(context, option, text) else None,
    metavar="DIR",
    help="The store, in place of the configured one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def site_options(command: Command) -> Command:
    """Add --config and --store. The command gets the resulting Config as its first argument.

    Under root, the command has the file rights of the store's owner. Files that it is given need `as_caller`.
    """

    @config_option
    @store_option
    @functools.wraps(command)
    def with_config(config_path: Path | None, store_path: Path | None, **options: Any) -> Any:
        config = load_config(config_path, store_path)
        with as_owner(config.store):
            return command(config, **options)

    return with_config


def parse_when(_context: click.Context, _option: click.Parameter, text: str | None) -> float:
    """An option's callback: a date and time, or an age such as 2d, as seconds since 1970. 0 if not given."""
    if text is None:
        return 0
    text = text.strip()
    # A bare number may be a year, and a capital M months.
    age = parse_seconds(text.lower()) if text[-1:].isalpha() and "M" not in text else None
    try:
        return max(datetime.fromisoformat(text).timestamp() if age is None else time.time() - age, 1)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time; write 2027-01-31, '2027-01-31 14:00', or an age: 30m, 12h, 7d"
        ) from None


def login_name() -> str:
    """Who is running the command, for the record of who labelled what."""
    try:
        return printable(os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:
        return str(os.getuid())


def say(text: object = "") -> None:
    """Print one line of results."""
    print(printable(text))


def warn(text: object) -> None:
    print(f"milterd: {printable(text)}", file=sys.stderr)


def json_line(value: object) -> str:
    """In ASCII, so that no control character reaches a terminal."""
    return _JSON.encode(value)


def say_json(value: object) -> None:
    print(json_line(value))


def say_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print plain columns, which `grep` and `awk` can read."""
    lines = [list(heading), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Give a function to call after each step. A terminal shows the share done, on a line that other output covers."""
    if total < 2 or not sys.stderr.isatty():
        yield lambda: None
        return
    steps = itertools.count(1)

    def advance() -> None:
        if (done := next(steps)) % (total // 100 + 1) == 0:
            print(f"{description} {done / total:.0%}\r", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print("\x1b[K", end="", file=sys.stderr, flush=True)
