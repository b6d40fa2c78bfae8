"""Check where digests go, and that released mail meets the site's other checks, and is neither held again nor signed.

The mail server drops a held message, and with it whatever its other checks decided or had still to decide. The
listener at `quarantine.smtp` must therefore make those checks again.
"""

import re
from collections.abc import Iterator, Mapping

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener, Postfix, Sendmail
from milterd.doctor.postconf import words
from milterd.doctor.previous_filter import SPAM_FILTER
from milterd.quarantine.expiry import readers
from milterd.quarantine.smtp import BANNER_WORD
from milterd.system.sockets import parse_host_port

_CHECK = "release"
# These settings decide where an accepted message goes next.
_ROUTING = ("content_filter", "cleanup_service_name", "receive_override_options")
_BCC = ("always_bcc", "recipient_bcc_maps", "sender_bcc_maps")
_DIVERSION = re.compile(r"(?im)^[^#\n]*?[\s=:{](FILTER|REDIRECT|HOLD|BCC)\b")
_AS_DOCUMENTED = "write the listener as docs/quarantine.md shows"


class _PostfixRelease:
    def __init__(self, postfix: Postfix, release: Listener) -> None:
        self._postfix, self._release = postfix, release
        self._asks_for_client = BANNER_WORD in release.settings["smtpd_banner"]

    def listener_problems(self) -> Iterator[Finding]:
        release, name = self._release, f"the release listener {self._release.service}"
        if any(milter.is_meant for milter in release.milters):
            fix = "set quarantine.smtp to a listener of its own" if release.port == 25 else _AS_DOCUMENTED
            yield failure(_CHECK, f"{name} has milterd among its milters, which would hold released mail again", fix)
        elif release.milters and not self._asks_for_client:
            message = f"{name} has milters, which take released mail for local, so a DKIM signer would sign forgeries"
            yield failure(_CHECK, message, f"{_AS_DOCUMENTED}, with its smtpd_banner and XCLIENT lines")
        elif release.milters and release.settings["milter_macro_daemon_name"] == "ORIGINATING":
            message = f"{name} calls itself ORIGINATING, so a DKIM signer would sign forgeries"
            yield failure(_CHECK, message, "take milter_macro_daemon_name from it")
        if not self._asks_for_client:
            return
        if not re.search(r"127\.|::1|localhost", release.settings["smtpd_authorized_xclient_hosts"]):
            message = f"{name} does not let milterd name the original client, so nothing can be released"
            yield failure(_CHECK, message, "give it -o smtpd_authorized_xclient_hosts=127.0.0.1")
        if words(release.settings["smtpd_client_restrictions"])[:2] == ["permit_mynetworks", "reject"]:
            message = f"{name} refuses outside clients, and released mail comes in the name of one"
            yield failure(_CHECK, message, _AS_DOCUMENTED)

    def milter_problems(self, source: Listener) -> Iterator[Finding]:
        kept = {milter.socket for milter in self._release.milters}
        # A spam filter before milterd has had its say, and the person who releases a message overrules it.
        heard = [milter for milter in source.before_ours if SPAM_FILTER.search(milter.socket)]
        others = [milter for milter in source.milters if not (milter.is_ours or milter in heard)]
        fix = f"{_AS_DOCUMENTED}, with -o smtpd_milters={','.join(milter.socket for milter in others)}"
        for milter in (milter for milter in heard if milter.socket in kept):
            yield warning(
                _CHECK, f"{milter.socket} may take released mail for spam again, and so keep it from the inbox", fix
            )
        for milter in (milter for milter in others if milter.socket not in kept):
            if milter in source.after_ours:
                yield failure(_CHECK, f"held mail never passes the milter {milter.socket}, which follows milterd", fix)
            else:
                message = f"if {milter.socket} puts mail on hold or changes its recipients, releasing forgets that"
                yield warning(_CHECK, message, fix)

    def routing_problems(self, source: Listener) -> Iterator[Finding]:
        for name in _ROUTING:
            theirs, ours = (
                set(words(listener.settings[name])) - {"no_milters"} for listener in (source, self._release)
            )
            # A filter that only released mail passes takes nothing away.
            if theirs != ours and (theirs or name != "content_filter") and not self._maps_addresses_later(name):
                message = f"{source.service} has {name} = {source.settings[name]}, and the release listener differs"
                yield failure(_CHECK, message, f"give it -o {name}={','.join(words(source.settings[name]))}")

    def _maps_addresses_later(self, name: str) -> bool:
        """Tell whether the setting only leaves aliases to the listener to which our own content filter returns mail."""
        own = self._release.overrides
        return name == "receive_override_options" and bool(own.get("content_filter") and own.get(name))

    def table_problems(self, source: Listener) -> Iterator[Finding]:
        """Without its original client, released mail passes permit_mynetworks, and meets no table."""
        kept = self._postfix.lookups[self._release.service] if self._asks_for_client else []
        for lookup in self._postfix.lookups[source.service]:
            check, table, text = lookup
            found = _DIVERSION.search(text) if text else None
            fix = f"{_AS_DOCUMENTED}, and keep {check} {table} in its restrictions"
            if found and "_helo_" in check:
                message = f"{table} can {found[1]} mail by its HELO name, which is not checked at a release"
                yield failure(_CHECK, message, "make that rule go by the client or the sender")
            elif found and lookup not in kept:
                yield failure(_CHECK, f"released mail skips {table}, which can {found[1]} mail", fix)
            elif text is None and lookup not in kept:
                yield warning(_CHECK, f"released mail skips {table}, and any FILTER or REDIRECT in its answers", fix)

    def problems(self) -> Iterator[Finding]:
        yield from self.listener_problems()
        settings = self._postfix.settings
        ties = [f"{name} is set" for name in _BCC if settings[name]]
        ties += ["enable_original_recipient is off"] * (settings["enable_original_recipient"].lower() == "no")
        if ties:
            message = f"{ties[0]}, so spam that would be held for only some of its recipients is tagged instead"
            yield warning(_CHECK, message, "unless this Postfix is the host's default, give milterd its MAIL_CONFIG")
        for source in self._postfix.listeners:
            if source is self._release or source.port in SUBMISSION_PORTS or not source.ours:
                continue  # Its mail is never held.
            yield from self.milter_problems(source)
            yield from self.routing_problems(source)
            yield from self.table_problems(source)


def _is_for_releases(config: Config, listener: Listener) -> bool:
    return bool(config.quarantine.smtp and listener.port == parse_host_port(config.quarantine.smtp).port)


def check_postfix_release(config: Config, postfix: Postfix) -> Iterator[Finding]:
    for release in (listener for listener in postfix.listeners if _is_for_releases(config, listener)):
        all_well = ok(_CHECK, f"mail released through {release.service} meets the site's other checks")
        yield from or_else(_PostfixRelease(postfix, release).problems(), all_well)


def sendmail_release_problems(config: Config, listener: Listener) -> Iterator[Finding]:
    """Sendmail cannot be told the original client, so released mail passes no filter, and milterd must come last."""
    if _is_for_releases(config, listener):
        if listener.milters:
            message = "the release listener has filters, which may hold or sign released mail"
            yield failure(_CHECK, message, "use MAIL_FILTER, and name the filters on the other listeners alone")
    elif config.quarantine.smtp and listener.port not in SUBMISSION_PORTS and listener.after_ours:
        message = f"held mail never passes the filter {listener.after_ours[-1].name}, which follows milterd"
        yield failure(_CHECK, message, "name milterd last in InputMailFilters")


def sendmail_digest_problems(config: Config, sendmail: Sendmail) -> Iterator[Finding]:
    signers = [milter.name for milter in sendmail.defined if "dkim" in f"{milter.name} {milter.socket}".lower()]
    if signers and config.policy.holds_mail and config.web.url and not config.quarantine.digest_smtp:
        message = f"digests leave through the release listener, where {signers[0]} does not sign them"
        yield warning(_CHECK, message, "add the listener for quarantine.digest_smtp from docs/quarantine.md")


def _described(address: str, ends: list[str]) -> str:
    places = [f"{end}'s mailbox on this server" if end.replace("-", "").isalnum() else end for end in ends]
    return address if ends in ([], [address.lower()]) and "@" in address else f"{address} ({', '.join(places)})"


def check_digest(config: Config, ends: Mapping[str, list[str]]) -> Iterator[Finding]:
    """Held mail expires only after someone has been told of it. `ends` is empty if the mail server cannot be asked."""
    if not config.policy.holds_mail:
        return
    addresses, counted = config.quarantine.digest_to, readers(config.quarantine)
    places = ", ".join(_described(to, ends[to]) if ends else to for to in addresses)
    goes = f"the admin's digest goes to {places or 'nobody'}"
    fix = "set quarantine.digest_to to the whole address of a person who reads it"
    if not counted:
        kept = "mail expires only if a recipient's own digest listed it" if config.web.url else "no held mail expires"
        yield warning("digest", f"{goes}, which does not count as telling anyone, so {kept}", fix)
    elif ends and all(end in ("root", "postmaster", "nobody", "/dev/null") for to in counted for end in ends[to]):
        yield failure("digest", f"{goes}, so held mail can expire unseen", fix)
    else:
        yield ok("digest", goes)
