"""Made-up mail, and `train` on a store of its own."""

import json

from click.testing import CliRunner

from milterd.cli.train import train
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.mail.outline import split_message
from milterd.samples.reports import Sample
from milterd.storage.site import Site
from tests import made_up
from tests.teaching import entries


def mail(spam, first, count):
    return [made_up.message(spam, number) for number in range(first, first + count)]


class Trainer:
    """Runs `train` in this process, which saves starting Python for each run."""

    def __init__(self, folder):
        self.store, self.config = folder / "store", folder / "milterd.yaml"
        self.config.write_text("{}")

    def run(self, *arguments, error=None):
        result = CliRunner().invoke(train, list(map(str, (*arguments, "--config", self.config, "--store", self.store))))
        if result.exception and not isinstance(result.exception, MilterdError | SystemExit):
            raise result.exception
        assert error in str(result.exception) if error else not result.exception, (result.output, result.exception)
        return result

    def dovecot(self, server, *options, **expected):
        return self.run("--dovecot", "--dovecot-config", server.config, *options, **expected)

    def added(self, server, *options):
        return json.loads(self.dovecot(server, "--json", *options).stdout)["added"]

    @property
    def site(self):
        return Site(Config(store=str(self.store)))

    def learned(self):
        return {entry.identity: entry.spam for entry in entries(self.site)}


def labelled(spam, messages):
    return {Sample.of(split_message(raw)).identity: spam for raw in messages}
