"""A site with a real Postfix, as the tests of senders drive it."""

from milterd.senders.published import about
from milterd.storage.layout import Store
from tests.rigs.daemon import json_lines
from tests.senders.support import OTHER_CLIENT, header, reason

ANN, BOB, CY = "ann@example.test", "bob@example.test", "cy@other.test"
MAIN_CF = """\
virtual_mailbox_domains = example.test other.test
transport_maps = inline:{ customer.example=discard:, shop.example=discard:, supplier.example=discard: }
smtpd_reject_unlisted_recipient = no"""


class MailSite:
    def __init__(self, daemon, postfix, dns):
        self.daemon, self.postfix, self.dns = daemon, postfix, dns

    def send(self, raw, to, client=OTHER_CLIENT):
        sender = header(raw, "From").rpartition("<")[2].strip(">")
        return self.postfix.send(raw, sender, to, client=client)

    def receive(self, raw, to=ANN, *others, client=OTHER_CLIENT):
        """Return the copy that the first recipient gets."""
        before = len(self.postfix.delivered(to))
        assert self.send(raw, [to, *others], client).code == 250
        return self.postfix.wait_for_mail(to, before + 1)[-1]

    def soon(self, expected, make, *to, **how):
        """Send new messages until one shows the reason, since a change takes a moment to reach the workers."""

        def attempt():
            copy = self.receive(make(), *to, **how)
            return reason(copy) == expected and copy

        return self.daemon.wait_until(attempt, f"a message with the reason {expected!r}", timeout=30)

    def write(self, raw, to):
        """Send a user's own message, and wait until it is remembered."""
        store = Store(self.daemon.store)
        before = self.daemon.wait_until(lambda: about(store, "sent-lately"), "the first copy")
        assert self.postfix.send(raw, header(raw, "From"), [to], client=None).code == 250
        self.daemon.wait_until(lambda: about(store, "sent-lately").rows > before.rows, "the message to be remembered")

    def move(self, copy, label, user):
        """Report a move as Dovecot does, and wait until its rule is made."""
        assert b"successfully" in self.daemon.spamc(copy, "-L", label, "-u", user).stdout
        self.daemon.wait_until(lambda: not any(self.daemon.store.glob("outbox/corrections/*")), "the move")

    def rules(self, user):
        listed = json_lines(self.daemon.run("senders", "list", "--for", user, "--json").stdout)
        return [(rule["kind"], rule["sender"]) for rule in listed]

    def rebuild(self):
        """Return once the workers use a model that has every label."""

        def is_current():
            status = self.daemon.status()
            return not status["pending_labels"] and f"using model {status['model']}" in self.daemon.log

        self.daemon.wait_until(is_current, "the rebuild")
