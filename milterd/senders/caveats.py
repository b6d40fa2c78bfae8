"""What a new rule will not do, as far as the log of decisions shows."""

from milterd.decisions import history
from milterd.decisions.records import Record
from milterd.mail.addresses import patterns_for
from milterd.senders.rule import Rule
from milterd.senders.verification import FAILED
from milterd.storage.site import Site

_DECISIONS_SEARCHED = 200


def _own_addresses(record: Record) -> list[str]:
    return [record.author, record.login] if record.action in ("skip", "defer") else record.recipients


def caveat(site: Site, rule: Rule) -> str:
    records = history.trace(site, rule.sender, _DECISIONS_SEARCHED) if "@" in rule.sender else []
    is_own = any(rule.sender in patterns_for(address) for record in records for address in _own_addresses(record))
    if rule.kind == "block" and is_own:
        return (
            f"{rule.sender} is this site's own, and a block stops only mail from outside in that name;"
            " `milterd outgoing stop LOGIN` stops an account's sending"
        )
    last = next((record for record in records if rule.sender in patterns_for(record.author)), None)
    if rule.kind == "allow" and not (rule.unverified or rule.networks) and last and last.proof in FAILED:
        return (
            f"the last mail from {rule.sender} was not verified, so the rule would not have counted for it;"
            f" if that mail was genuine, add --network {last.origin or last.client}"
        )
    return ""
