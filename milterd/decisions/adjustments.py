"""The named reasons for which a message's points differ from those that its content earned."""

from typing import NamedTuple

PROOFS = {
    "dkim": "a DKIM signature proves the sender",
    "spf": "SPF proves the sender",
    "network": "it came from a network that the rule names",
    "waived": "the rule asks for no proof of the sender",
}
DOUBTS = {
    "no-proof": "neither a DKIM signature nor SPF of the sender's own domain shows that the From address is true",
    "bad-signature": "its DKIM signature does not fit, so the message was changed or forged",
    "partly-signed": "its DKIM signature leaves part of the message unsigned",
    "replayed": "it was signed for someone else, and passed on to this site",
    "weak-proof": "its domain's SPF lets anyone send, or its DKIM key is marked as a test",
    "no-single-from": "it does not have exactly one From address",
    "dns-failed": "DNS gave no answer in time, so the sender could not be verified",
    "not-checked": "milterd could not check the signature; the message may be too large",
}
UNKNOWN = ("dns-failed", "not-checked")
"""With these doubts the sender may well be genuine, so the message is neither held nor rejected."""
UNPROVED = ("forged", "own-name")
"""These dangers are a failure of proof, which honest mail can have too, as when a list or a forwarder changes it."""
FORGERIES = (*UNPROVED, "protected-name", "look-alike", "false-address")
"""With these reasons a message is not from whom it claims, so its text may well be that of a genuine one."""
DANGERS = (*FORGERIES, "program", "blocklist")

_SENTENCES = {
    "allowed": "{sender} is allowed for {recipient}, and {proof}.",
    "allow-ignored": "{sender} is allowed for {recipient}, but the rule did not count: {proof}.",
    "blocked": "{sender} is blocked for {recipient}.",
    "blocked-unverified": "Unverified mail from {sender} is blocked for {recipient}, and {proof}.",
    "reply-ignored": "It answers a message of this site's, but that did not count: {proof}.",
    "reply": "It is a reply from someone to whom the original was sent.",
    "delivery-report": "It is a delivery report about a message that this site sent.",
    "correspondent": "{recipient} has written to the sender, and {proof}.",
    "correspondent-ignored": "{recipient} has written to the sender, but that did not count: {proof}.",
    "regular": "The site has often had the sender's mail and kept it, and {proof}.",
    "regular-ignored": "The site has often had the sender's mail and kept it, but that did not count: {proof}.",
    "previous-filter": "The filter that runs before milterd called it spam.",
    "forged": "{detail} asks that unproved mail in its name be kept from the inbox, and {proof}.",
    "own-name": "It came from outside in the name of {detail}, which is this site's own, and {proof}.",
    "protected-name": "It bears the name of {detail}, but comes from an outside address.",
    "look-alike": "Its From domain only looks like {detail}, which is this site's own.",
    "false-address": "Its display name shows {detail}, which is not the address that it is from.",
    "program": "It carries a program: {detail}.",
    "blocklist": "{detail}.",
    "rescued-route": "It failed its domain's policy, but {recipient} has rescued such mail from {sender}.",
}


class Adjustment(NamedTuple):
    """This is a stored format: add fields only at the end, with a default."""

    code: str
    change: float = 0.0
    """The points that were added, or if negative taken off."""
    proof: str = ""
    """One of PROOFS or DOUBTS, if the sender's proof mattered."""
    sender: str = ""
    """The rule's sender."""
    recipient: str = ""
    """The rule's recipient, or the correspondent's. It is empty if the reason holds for the whole site."""
    detail: str = ""
    """What a danger was found in, such as a file's name or a blocklist's. It may be the sender's own text."""

    @property
    def label(self) -> str:
        """A label names no address, so it may stand in a header."""
        return f"{self.code}:{self.proof}" if self.proof else self.code

    @property
    def sentence(self) -> str:
        proof = PROOFS.get(self.proof) or DOUBTS.get(self.proof, "")
        return _SENTENCES[self.code].format(
            sender=self.sender, recipient=self.recipient or "the whole site", proof=proof, detail=self.detail
        )


LABELS = (
    *("blocked", "reply", "delivery-report", "previous-filter", "rescued-route"),
    *(code for code in DANGERS if code not in UNPROVED),
    *(f"{code}:{proof}" for code in ("correspondent", "regular") for proof in ("dkim", "spf")),
    *(f"allowed:{proof}" for proof in PROOFS),
    *(f"regular-ignored:{doubt}" for doubt in UNKNOWN),
    *(
        f"{code}:{doubt}"
        for code in ("allow-ignored", "blocked-unverified", "correspondent-ignored", "reply-ignored", *UNPROVED)
        for doubt in DOUBTS
    ),
)
"""Every label that a decision can hold."""
