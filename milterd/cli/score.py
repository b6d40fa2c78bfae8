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


def _line(name: str, model: str, is_spam: bool, verdict: Verdict, joint_log_ham: float | None) -> str:
    if joint_log_ham is None:
        return f"{'spam' if is_spam else 'ham '} {verdict.score:4.1f} {verdict.probability:.6f} {printable(name)}\n"
    joints = {"joint_log_spam": joint_log_ham + verdict.log_odds, "joint_log_ham": joint_log_ham}
    return json_line({"source": name, "spam": is_spam, **verdict._asdict(), **joints, "model": model}) + "\n"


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
    if not manifest.ready:
        warn("the model is not ready, so the daemon does not act on these scores; `milterd status` says why")
    sources = sources_at([*paths, *(path for _, path in read_index(index))] if index else paths or ["-"])

    def tokenize(message: Message) -> tuple[Message, Tokens]:
        return message, model.classifier.tokenize(message)

    def judge(tokenized: tuple[Message, Tokens]) -> tuple[Verdict, Tokens]:
        return model.judge(*tokenized), tokenized[1]

    def add_joint(judged: tuple[Verdict, Tokens]) -> tuple[Verdict, float | None]:
        return judged[0], model.classifier.joint_log_ham(judged[1]) if as_json else None

    reader = Reader()
    results = reader.each("Scoring", sources, Source.outline, read_outline, tokenize, judge, add_joint)
    lines = (
        _line(sources[position].name, manifest.id, model.reports_spam(verdict), verdict, joint_log_ham)
        for position, (verdict, joint_log_ham) in results
    )
    while batch := "".join(islice(lines, _LINES_PER_WRITE)):
        sys.stdout.write(batch)
    reader.finish()
