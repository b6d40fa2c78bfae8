"""The options with which a command is given messages, and the notices of what was left out."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from milterd.cli.common import Command, warn
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mailboxes.labelled import LeftOut, find_at
from milterd.mailboxes.sources import Source
from milterd.system.owner import as_caller
from milterd.text import counted

_REFERENCE = re.compile("[0-7][0-9a-f]{15}", re.IGNORECASE)

index_option = click.option(
    "--index", type=click.Path(path_type=Path), metavar="FILE", help="Lines of 'spam|ham PATH'."
)
dovecot_config_option = click.option(
    "--dovecot-config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Dovecot's settings, if not its usual file.",
)


class LabelledCommand(click.Command):
    """Lets --spam and --ham take several paths each, as a pattern in the shell gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        option = ""
        for argument in args:
            if argument.startswith("-") and argument != "-":
                option = argument.partition("=")[0]
            elif option in ("--spam", "--ham") and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(argument)
        return super().parse_args(ctx, spelled_out)


def labelled_options(command: Command) -> Command:
    """Add --spam, --ham and --index, whose values go to `find_labelled`."""
    for label in ("ham", "spam"):
        help_text = f"Files, mboxes, Maildirs or folders of {label}, or - for standard input."
        option = click.option(f"--{label}", multiple=True, type=click.Path(), metavar="PATH...", help=help_text)
        command = option(command)
    return index_option(command)


def say_left_out(left_out: LeftOut) -> None:
    for (folder, reason), number in left_out.items():
        warn(
            f"left out {counted(number, 'message')} in {folder}: {reason}" if number else f"left out {folder}: {reason}"
        )


def _referenced(config: Config, reference: str, dovecot_config: Path | None) -> Source:
    from milterd.references import message_of  # It loads the database and IMAP libraries.
    from milterd.storage.site import Site

    try:
        return Source(reference, content=message_of(Site.existing(config), reference, dovecot_config))
    except MilterdError as error:
        return Source(reference, problem=str(error))


@as_caller()
def _is_reference(path: str) -> bool:
    return _REFERENCE.fullmatch(path) is not None and not os.path.lexists(path)


def sources_at(
    paths: Sequence[str], spam: bool | None = None, config: Config | None = None, dovecot_config: Path | None = None
) -> list[Source]:
    """List the messages at each path. `spam` is their label, if any. With `config`, a path may be a reference."""
    references = list(filter(_is_reference, paths)) if config else []
    left_out = LeftOut()
    sources = find_at([path for path in paths if path not in references], spam, left_out)
    say_left_out(left_out)
    return sources + [_referenced(config, reference, dovecot_config) for reference in references if config]
