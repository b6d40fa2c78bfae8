"""Shorthand for labelling messages in a database, and for asking its model."""

from milterd.mail.outline import split_message
from milterd.models.generations import load_current
from milterd.samples import samples
from milterd.samples.reports import Rank, Report, Reporter, Sample
from tests import made_up
from tests.made_up import read_message

ADMIN = Reporter(Rank.ADMIN, "root")


def teach(site, spam, *messages, by=ADMIN, bulk=False):
    """`by` is a Reporter or a user's name. Returns the outcomes."""
    reporter = Reporter.user(by) if isinstance(by, str) else by
    return samples.record(site, [Report(Sample.of(split_message(raw)), spam, reporter) for raw in messages], bulk)


def fill(site, spam=60, ham=60):
    for label, count in ((True, spam), (False, ham)):
        teach(site, label, *(made_up.message(label, number) for number in range(count)), bulk=True)


def entries(site):
    with site.database.reading() as connection:
        return samples.entries(connection)


def verdicts(site, *messages):
    model = load_current(site.store).model
    return [model.judge(read_message(raw)) for raw in messages]
