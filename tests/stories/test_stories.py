"""Sequences of mail and of people's actions, through real Postfix and Dovecot. cases.json lists the steps of each."""

import grp
import itertools
import json
import shutil
import time

import pytest

from milterd.senders import published
from milterd.storage.layout import Store
from tests.made_up import CASES
from tests.rigs import corpora
from tests.rigs.daemon import json_lines, run_milterd
from tests.rigs.dns import Dnsmasq
from tests.rigs.dovecot import ReportingDovecot
from tests.rigs.machine import LOOPBACK, free_port, need_program, nobodys_directory
from tests.rigs.postfix import Postfix
from tests.spamd.site import SpamdSite

STORIES = CASES / "stories"
ALL = json.loads((STORIES / "cases.json").read_text())
SAMPLES = {
    "list": (1800, 1200),
    "spamassassin": (600, 1500),
    "enron": (500, 1200),
    "spanish": (0, 400),
    "bounces": (0, 100),
}
"""The numbers of spams and of good messages that the site has been trained on."""


@pytest.fixture(scope="module")
def trained(once):
    def train(folder):
        placed = []
        for name, numbers in SAMPLES.items():
            for label, number in zip(("spam", "ham"), numbers, strict=True):
                own = [entry for entry in corpora.entries(name) if entry.label == label]
                placed += [(at / number, own[at * len(own) // number]) for at in range(number)]
        index = corpora.write_index(folder / "index", [entry for _, entry in sorted(placed)])
        run_milterd("train", "--store", folder / "store", "--index", index)

    return once("stories", train) / "store"


class Site:
    """It has one method for each kind of step. Postfix keeps mail for the outside in a Maildir."""

    def __init__(self, daemon, dovecot, postfix, settings):
        self.daemon, self.dovecot, self.postfix, self._settings = daemon, dovecot, postfix, settings
        self.user = ""

    def begin(self, story, store):
        self.daemon.stop()
        shutil.rmtree(self.daemon.store)
        shutil.copytree(store, self.daemon.store, symlinks=True)
        self.daemon.write_config(self._settings | story.get("config", {}))
        self.daemon.start()
        self.daemon.wait_until(lambda: published.about(Store(self.daemon.store), "sent"), "the published key")
        self.user = story["users"][0]

    def _settle(self):
        """Wait until all mail is delivered, and the daemon has acted on all that it was told."""
        self.postfix.wait_until(lambda: not self.postfix.queued(), "an empty queue")
        self.daemon.wait_until(lambda: not any(self.daemon.store.glob("outbox/*/*")), "empty outboxes")

    def _counts(self):
        folders = {folder: len(self.dovecot.messages(self.user, folder)) for folder in ("INBOX", "Junk")}
        return folders | {"sent": len(self.postfix.delivered()), "held": len([*self.daemon.store.glob("held/*/*")])}

    def _submit(self, step, recipients):
        raw = (STORIES / step["file"]).read_bytes()
        return self.postfix.send(raw, step["from"], recipients, client=step["client"], login=step.get("login"))

    def send(self, step):
        before, reply = self._counts(), self._submit(step, step["to"])
        self._settle()
        added = {place: number - before[place] for place, number in self._counts().items()}
        fate = next((place for place in ("INBOX", "Junk", "held", "sent") if added[place]), "lost")
        fate = "refused" if reply.code >= 500 else fate
        assert fate in step.get("want", [fate]), (step["file"], self.daemon.log[-1000:])
        assert added["sent"] == step.get("outgoing", added["sent"])

    def burst(self, step):
        strangers = (f"victim{number}@far.example" for number in itertools.count())
        replies = [self._submit(step, [*itertools.islice(strangers, step["each"])]) for _ in range(step["messages"])]
        assert [reply.code for reply in replies].count(250) * step["each"] <= 100
        assert 400 <= replies[-1].code < 500
        self.daemon.wait_until(lambda: step["login"] in self.daemon.run("status", check=False).stdout, "the status")

    def move(self, step):
        if step.get("by") == "APPEND":
            self.dovecot.put(self.user, step["target"], self.dovecot.messages(self.user, step["source"])[-1])
        else:
            self.dovecot.move(self.user, step["source"], step["target"])
        self.daemon.wait_until(lambda: json_lines(self.daemon.run("senders", "list", "--json").stdout), "a rule")
        self._settle()

    def run(self, step):
        self.daemon.run(*(STORIES / word if word.endswith(".eml") else word for word in step["any"][0]))

    def sieve(self, step):
        home = self.dovecot.home(self.user)
        shutil.copy(STORIES / step["file"], (home if home.exists() else nobodys_directory(home)) / ".dovecot.sieve")

    def wait(self, step):
        time.sleep(step["seconds"])

    def digest(self, step):
        self.daemon.run("quarantine", "digest")
        digest = self.dovecot.wait_for_mail(self.user)[-1].decode()
        assert step["lists"] in digest and step["omits"] not in digest


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    need_program("spamc", "spamc")
    store, release_port = (
        shutil.copytree(trained, tmp_path_factory.mktemp("site") / "store", symlinks=True),
        free_port(),
    )
    aliases = " ".join(f"{alias}={user}" for story in ALL for alias, user in story.get("aliases", {}).items())
    main_cf = f"virtual_alias_maps = inline:{{ {aliases} }}\ndefault_transport = virtual"
    main_cf += "\nsmtpd_relay_restrictions = check_client_access static:OK reject"
    with Dnsmasq({}, (STORIES / "dns.conf").read_text()) as dns:
        settings = {"dns": {"nameservers": [dns.nameserver]}, "quarantine": {"smtp": f"{LOOPBACK}:{release_port}"}}
        settings["store"] = store
        with (
            SpamdSite(store, settings, gid=grp.getgrnam("mail").gr_gid) as daemon,
            ReportingDovecot(daemon, f"submission_host = {LOOPBACK}:{release_port}") as dovecot,
            Postfix(daemon.address, lmtp=dovecot.lmtp, release_port=release_port, main_cf=main_cf) as postfix,
        ):
            yield Site(daemon, dovecot, postfix, settings)


@pytest.mark.parametrize("story", ALL, ids=lambda story: story["name"])
def test_the_story_ends_rightly(site, trained, story):
    site.begin(story, trained)
    for step in story["steps"]:
        getattr(site, step["do"])(step)
