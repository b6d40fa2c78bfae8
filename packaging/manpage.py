"""Print milterd(1). Its commands and options come from the command line itself, so the two cannot disagree."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version

import click

from milterd.cli import commands

OPENING = r""".SH NAME
milterd \- a naive Bayes spam filter for Postfix and Sendmail
.SH SYNOPSIS
.B milterd
.I COMMAND
.RI [ OPTIONS ]
.SH DESCRIPTION
milterd learns from a site's own spam and good mail (ham).
As a milter it scores each incoming message, and tags it from 5 points unless set otherwise.
Holding and rejecting are off unless set.
A PATH is a message file, an mbox, a Maildir, a folder of messages, or \- for standard input.
.SH COMMANDS"""

CLOSING = r""".SH SIGNALS
.TP
.B SIGHUP
.B milterd serve
applies changed settings, or keeps the old ones if the new are wrong.
.TP
.BR SIGTERM ", " SIGINT
It finishes the messages in flight, and stops.
.SH FILES
.TP
.I /etc/milterd/milterd.yaml
The settings, each with a comment.
.TP
.I /var/lib/milterd
The store: samples, models and held mail.
.TP
.I /usr/share/doc/milterd
The manual and examples.
.SH SEE ALSO
.BR postconf (5),
.BR sendmail (8)"""


def roff(text: str) -> str:
    """One line of plain text, which cannot be taken for a request."""
    return r"\&" + " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-")


def describe(context: click.Context) -> Iterator[str]:
    command = context.command
    if context.parent:
        yield f".SS {roff(' '.join([context.command_path, *command.collect_usage_pieces(context)]))}"
        for paragraph in inspect.cleandoc(command.help or "").replace("\b", "").split("\n\n"):
            yield f".PP\n{roff(paragraph)}"
        for parameter in command.params:
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                yield f".TP\n.B {roff(record[0])}\n{roff(record[1])}"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from describe(click.Context(command.get_command(context, name), context, name))


if __name__ == "__main__":
    title = f'.TH MILTERD 1 "" "milterd {version("milterd")}" "User Commands"\n.ad l\n.nh'
    print(title, OPENING, *describe(click.Context(commands, info_name="milterd")), CLOSING, sep="\n")
