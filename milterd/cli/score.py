"""`milterd score`."""

import sys
from itertools import islice
from pathlib import Path

import click

from milterd.bayes.model import Verdict
from milterd.bayes.tokens import Tokens
from milterd.cli.common import json_line, json_option, site_options, warn
from milterd.cli.inputs import index_option, sources_at
from milterd.cli.reader import Reader
from milterd.config import Config
from milterd.mail.message import Message, read_outline
from milterd.mailboxes.index import read_index
from milterd.mailboxes.sources import Source
from milterd.models.generations import load_current
from milterd.storage.layout import Store
from milterd.text import printable

_LINES_PER_WRITE = 64


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@index_option
@json_option
@site_options
def score(config: Config, paths: tuple[str, ...], index: Path | None, as_json: bool) -> None:
    """Score messages with the active model.

    A PATH is a message file, an mbox, a Maildir, a folder, or - for standard input, which is the default.
    """
    generation = load_current(Store(config.store))
    manifest, model = generation.manifest, generation.model
    tag_at = config.policy.tag_at
    if manifest.origin == "starter":
        warn(f"{config.store} has no model of its own, so these are the starter's scores")
    elif not manifest.ready:
        warn("the daemon uses the starter, and not this model; `milterd status` says why")
    sources = sources_at([*paths, *(path for _, path in read_index(index))] if index else paths or ["-"])

    def tokenize(message: Message) -> tuple[Message, Tokens]:
        return message, model.classifier.tokenize(message)

    def judge(tokenized: tuple[Message, Tokens]) -> tuple[float, ...]:
        """Return plain numbers, which pass between processes several times faster than a Verdict."""
        verdict = model.judge(*tokenized)
        return (*verdict, model.classifier.joint_log_ham(tokenized[1]) if as_json else 0)

    def line(name: str, points: float, probability: float, log_odds: float, joint_log_ham: float) -> str:
        if not as_json:
            return f"{'spam' if points >= tag_at else 'ham '} {points:4.1f} {probability:.6f} {printable(name)}\n"
        verdict = Verdict(points, probability, log_odds)
        fields = {"source": name, "spam": model.reports_spam(verdict, tag_at), **verdict._asdict()}
        joints = {"joint_log_spam": joint_log_ham + log_odds, "joint_log_ham": joint_log_ham}
        return json_line(fields | joints | {"model": manifest.id}) + "\n"

    reader = Reader()
    results = reader.each("Scoring", sources, Source.outline, read_outline, tokenize, judge)
    lines = (line(sources[position].name, *judged) for position, judged in results)
    while batch := "".join(islice(lines, _LINES_PER_WRITE)):
        sys.stdout.write(batch)
    reader.finish()
