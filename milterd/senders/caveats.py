"""What a new rule will not do, as far as the log of decisions shows."""

import sqlalchemy as sa

from milterd.decisions import history
from milterd.mail.addresses import patterns_for
from milterd.senders.rule import Rule
from milterd.senders.verification import FAILED

_DECISIONS_SEARCHED = 50


def caveat(connection: sa.Connection, rule: Rule, is_login: bool) -> str:
    """`is_login` tells that the sender is known to have logged in to send."""
    records = history.search(connection, rule.sender, _DECISIONS_SEARCHED) if "@" in rule.sender else []
    sent = [record for record in records if rule.sender in patterns_for(record.author)]
    if rule.kind == "block":
        received = [to for record in records if record.action not in ("skip", "defer") for to in record.recipients]
        if (
            is_login
            or any(record.action == "skip" for record in sent)
            or any(rule.sender in patterns_for(to) for to in received)
        ):
            return (
                f"{rule.sender} is this site's own, and a block stops only mail from outside in that name;"
                " `milterd outgoing stop LOGIN` stops an account's sending"
            )
    elif not (rule.unverified or rule.networks) and sent and sent[0].proof in FAILED:
        return (
            f"the last mail from {rule.sender} was not verified, so the rule would not have counted for it;"
            f" if that mail was genuine, add --network {sent[0].origin or sent[0].client}"
        )
    return ""
