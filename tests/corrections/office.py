"""A site without a daemon, at which mail is recorded as delivered and users move it."""

import itertools
import time
from unittest import mock

import dkim

from milterd.corrections import applying
from milterd.corrections.correction import Correction, Way, read_saved_marks
from milterd.decisions import history
from milterd.decisions.adjustments import Adjustment
from milterd.decisions.records import RANDOM_BITS, Record
from milterd.mail.outline import split_message
from milterd.samples.reports import Reporter, Sample
from milterd.samples.selection import within_bounds
from milterd.senders import rules
from milterd.senders.published import Published
from tests.rigs.dns import signed
from tests.teaching import entries

ANN, BOB, CY, X = "ann@example.test", "bob@example.test", "cy@example.test", "x@far.example"
CLIENT, NETWORK = "198.51.100.66", "198.51.100.0/24"
_numbers = itertools.count(1)


def signed_until(expiry, raw, domain):
    """Sign a message three days before the signature expires. dkimpy has no option for that."""
    write_header, times = dkim.DKIM.gen_header, [(b"t", b"%d" % (expiry - 3 * 86400)), (b"x", b"%d" % expiry)]

    def with_expiry(signer, fields, *rest, **more):
        fields = [fields[0], *times, *(field for field in fields[1:] if field[0] != b"t")]
        return write_header(signer, fields, *rest, **more)

    with mock.patch.object(dkim.DKIM, "gen_header", with_expiry):
        return signed(raw, domain)


class Office:
    def __init__(self, site):
        self.site = site

    def deliver(self, *to, author=X, proof="dkim", action="pass", days_ago=0, more="", reason="", change=0.0):
        """Record a decision, and return the message as it was delivered. Its subject is a number."""
        number, recipients = next(_numbers), list(to or [ANN])
        reference = f"{int((time.time() - days_ago * 86400) * 1000) << RANDOM_BITS | number:016x}"
        facts = (CLIENT, author, recipients, author, f"{number}@far.example", action, "", 1.0, "model", 0.0)
        reasons = (Adjustment(reason, change),) if reason else ()
        history.add_records(self.site, [Record(reference, "host", "Q", *facts, adjustments=reasons, proof=proof)])
        ours = f"X-Milterd: ref={reference}" + (f" reason={reason}" if reason else "")
        return (
            f"{ours}\nFrom: {author}\nMessage-ID: <{number}@far.example>\nSubject: {number}\n{more}\nText.\n".encode()
        )

    def correction(self, raw, spam, by=ANN, way=Way.MOVE, **more):
        reporter, marks = Reporter.user(by) if isinstance(by, str) else by, read_saved_marks(self.site.config, raw)
        return Correction(
            sample=Sample.of(split_message(raw)), spam=spam, reporter=reporter, way=way, marks=marks, **more
        )

    def move(self, *arguments, **more):
        return applying.apply(self.site, [self.correction(*arguments, **more)])[0]

    def put(self, kind, sender, recipient="", made_by="root", **options):
        return rules.set_rules(self.site, kind, [sender], recipient, made_by=made_by, **options)

    @property
    def rules(self):
        with self.site.database.reading() as connection:
            return [rule.description for rule in rules.list_rules(connection)]

    @property
    def taught(self):
        """The classes of the samples that a build would use."""
        return [entry.spam for entry in within_bounds(entries(self.site))]

    @property
    def published(self):
        found = Published(self.site.store)
        found.refresh()
        return found
