"""The options with which a command is given messages, and the notices of what was left out."""

from collections.abc import Sequence
from pathlib import Path

import click

from milterd.cli.common import Command, warn
from milterd.config import Config
from milterd.mailboxes.labelled import LeftOut, find_at, find_labelled
from milterd.mailboxes.sources import Source
from milterd.text import counted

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
    """Add --spam, --ham and --index, whose values go to `labelled_sources`."""
    for label in ("ham", "spam"):
        help_text = f"Files, mboxes, Maildirs or folders of {label}, or - for standard input."
        option = click.option(f"--{label}", multiple=True, type=click.Path(), metavar="PATH...", help=help_text)
        command = option(command)
    return index_option(command)


def _say_left_out(left_out: LeftOut) -> None:
    for (folder, reason), number in left_out.items():
        warn(
            f"left out {counted(number, 'message')} in {folder}: {reason}" if number else f"left out {folder}: {reason}"
        )


def sources_at(paths: Sequence[str], spam: bool | None = None, config: Config | None = None) -> list[Source]:
    """List the messages at each path. `spam` is their label, if they have one."""
    left_out: LeftOut = LeftOut()
    sources = find_at(paths, spam, left_out)
    _say_left_out(left_out)
    return sources


def labelled_sources(spam: Sequence[str], ham: Sequence[str], index: Path | None) -> list[tuple[bool, Source]]:
    left_out: LeftOut = LeftOut()
    labelled = find_labelled(spam, ham, index, left_out)
    _say_left_out(left_out)
    return labelled
