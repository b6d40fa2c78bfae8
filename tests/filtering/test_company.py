"""Whatever everyone has set, a mailbox's outcome is the same alone and in any company."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from milterd.config import PolicyConfig, RecipientConfig
from milterd.decisions.adjustments import Adjustment
from milterd.filtering import delivery
from milterd.filtering.policy import NO_OBSTACLES, Policy, Scan, readers_of
from milterd.mail.envelope import Envelope
from milterd.senders.lookup import find_sender, find_standing
from milterd.senders.published import About, Published, publish
from milterd.senders.sent import correspondent_hash
from milterd.storage.layout import Store

AUTHOR, CLIENT, SECRET, REFERENCE = "x@far.example", "192.0.2.1", b"k" * 32, "0123456789abcdef"
USERS = ["ann@a.test", "bob@a.test", "cy@a.test", "dee@b.test", "eve@b.test"]
DOMAINS = ["@a.test", "@b.test"]


class World:
    """One message, and random settings for the site, its domains and its users."""

    def __init__(self, store, chance):
        def some(names, share):
            return [name for name in names if chance.random() < share]

        def levels():
            choices = {"tag_at": [2, 5, 10], "quarantine_at": [None, 8], "reject_at": [None, 15]}
            return {name: chance.choice(choices[name]) for name in some(choices, 0.5)}

        def rule(recipient, made_by):
            sender, kind = chance.choice([AUTHOR, "@far.example"]), chance.choice(["allow", "block"])
            return sender, recipient, kind, chance.random() < 0.2, "", made_by != "root", made_by

        own_levels = {name: RecipientConfig(**levels()) for name in some(USERS + DOMAINS, 0.2)}
        self.policy = Policy(PolicyConfig(recipients=own_levels, **levels()))
        rules = [rule(name, "root") for name in some(["", *DOMAINS, *USERS], 0.1)]
        rules += [rule(user, user) for user in some(USERS, 0.25)]
        hashes = [(correspondent_hash(SECRET, user, AUTHOR),) for user in some(USERS, 0.1)]
        publish(store, "rules", About("1"), rules=rules, prefixes=[], aliases=[])
        publish(store, "sent", About("1", SECRET), hashes=hashes)
        self.published = Published(store)
        self.published.refresh()
        self.scan = Scan(chance.choice([0.0, 3.0, 6.0, 9.0, 12.0, 20.0]), can_enforce=True)
        self.proof = chance.choice(["dkim", "dkim", "no-proof", "dns-failed"])
        self.dangers = tuple(Adjustment(code) for code in some(["program"], 0.1))
        self.repliers = some(USERS, 0.1)

    def fates(self, recipients, has_dovecot):
        """Take the milter's steps and then Dovecot's, and return where each recipient's copy ends."""
        envelope = Envelope(queue_id="Q", client_address=CLIENT, recipients={to: [] for to in recipients})
        readers = list(readers_of(envelope).values())
        sender = find_sender(self.published, envelope, [("From", AUTHOR.encode())], (), True)
        answers = {to: "reply" for to in recipients if to in self.repliers}
        standing = find_standing(self.published, replace(sender, dangers=self.dangers), readers, answers, True)
        if self.policy.needs_proof(self.scan, envelope, standing):
            standing = standing.given(self.proof)
        decision = self.policy.decide(self.scan, envelope, NO_OBSTACLES, standing, lambda: has_dovecot)
        fates = {to: outcome.action for to, outcome in decision.recipients.items()}
        delivered = [to for to in recipients if fates[to] not in ("hold", "reject")]
        facts = delivery.Ticket(REFERENCE, self.scan, standing.sender, answers, delivered, decision.overall.is_spam)
        ticket = delivery.seal(facts, SECRET)
        for to in delivered:
            outcome = decision.overall
            if has_dovecot and decision.is_personal:
                question = f"{ticket}|{REFERENCE}|{to}".encode()
                outcome = delivery.answer(self.policy, self.published, question, to).outcome
            assert outcome.action == fates[to], "the record must say what the recipient gets"
        return fates


@pytest.fixture
def worlds(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    store, chance = Store(tmp_path).create(), Random(22)
    return ((World(store, chance), chance.sample(USERS, chance.randint(2, 5))) for _ in range(400))


def test_with_dovecot_only_a_rejection_depends_on_the_company(worlds):
    seen = Counter()
    for world, company in worlds:
        for to, fate in world.fates(company, has_dovecot=True).items():
            alone = world.fates([to], has_dovecot=True)[to]
            assert fate == alone or (alone == "reject" and fate in ("hold", "tag"))
            seen[alone, fate] += 1
    assert len(seen) == 6


def test_without_dovecot_nobodys_own_setting_changes_the_outcome_of_a_colleague_who_has_none(worlds):
    for world, company in worlds:
        colleagues = [to for to in company if to.endswith("@a.test")]
        alone = world.fates(["new@a.test"], has_dovecot=False)["new@a.test"]
        fate = world.fates([*colleagues, "new@a.test"], has_dovecot=False)["new@a.test"]
        assert fate == alone or (alone == "reject" and fate in ("hold", "tag"))
