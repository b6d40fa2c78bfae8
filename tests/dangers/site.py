"""A site with a real Postfix, and harmless mail for it: whatever is flagged is flagged for a danger."""

from milterd.mail.authors import authors_of
from milterd.mail.headers import split_headers
from tests.rigs.mail import HAM
from tests.senders.proof.zone import OTHER_CLIENT, RELAY
from tests.senders.support import header, mail_from, reason

ANN, STRICT = "ann@example.test", "strict@example.test"
MAIN_CF = "virtual_mailbox_domains = example.test lax.test spf-only.test silent.test"
POLICY = {
    "recipients": {STRICT: {"reject_at": 5}},
    "relays": [RELAY],
    "protected_names": ["Marit Oyelaran", "José K. Núñez", "Мария Иванова"],
}


def letter(author, to=ANN, **headers):
    return mail_from(author, HAM, To=to, **headers)


def flagged_for(copy):
    """Return the codes of the reasons for which a copy is tagged, or nothing if it is not."""
    codes = [label.partition(":")[0] for label in reason(copy).split(",")]
    return ",".join(codes) if header(copy, "X-Spam-Flag") == "YES" else ""


class Site:
    def __init__(self, daemon, postfix):
        self.daemon, self.postfix = daemon, postfix

    def receive(self, raw, sender=None, to=ANN, client=OTHER_CLIENT):
        if sender is None:
            sender = authors_of(split_headers(raw)[0])[-1]
        before = len(self.postfix.delivered(to))
        assert self.postfix.send(raw, sender, [to], client=client).code == 250
        return self.postfix.wait_for_mail(to, before + 1)[-1]

    def verdict(self, *message, **how):
        return flagged_for(self.receive(*message, **how))

    def wait_until_passed(self, make, **how):
        """A new rule takes a moment to reach the workers."""
        self.daemon.wait_until(lambda: not self.verdict(make(), **how), "the message to pass", timeout=30)
