"""Check that released mail meets the site's other checks, and that nothing holds it again or signs it.

The mail server drops a held message, and with it whatever its other checks decided or had still to decide. The
listener at `quarantine.smtp` must therefore make those checks again.
"""

import re
from collections.abc import Iterator

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener, Postfix, Sendmail
from milterd.doctor.postconf import words
from milterd.quarantine.smtp import BANNER_WORD
from milterd.system.sockets import parse_host_port

_CHECK = "release"
# These settings decide where an accepted message goes next.
_ROUTING = ("content_filter", "cleanup_service_name", "receive_override_options")
_BCC = ("always_bcc", "recipient_bcc_maps", "sender_bcc_maps")
_DIVERSION = re.compile(r"(?im)^[^#\n]*?[\s=:{](FILTER|REDIRECT|HOLD|BCC)\b")
_AS_DOCUMENTED = "write the listener as docs/quarantine.md shows"


class _PostfixRelease:
    def __init__(self, postfix: Postfix, release: Listener, without_bcc: bool) -> None:
        self._postfix, self._release, self._without_bcc = postfix, release, without_bcc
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
        others = [milter for milter in source.milters if not milter.is_ours]
        fix = f"{_AS_DOCUMENTED}, with -o smtpd_milters={','.join(milter.socket for milter in others)}"
        for milter in (milter for milter in others if milter.socket not in kept):
            if milter in source.after_ours:
                yield failure(_CHECK, f"held mail never passes the milter {milter.socket}, which follows milterd", fix)
            else:
                message = f"if {milter.socket} puts mail on hold or changes its recipients, releasing forgets that"
                yield warning(_CHECK, message, fix)

    def routing_problems(self, source: Listener) -> Iterator[Finding]:
        for name in _ROUTING:
            if name == "cleanup_service_name" and self._without_bcc:
                continue  # Its own cleanup service is what leaves out the BCC copies.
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
                message = f"{table} can {found[1]} mail by its HELO name, which held mail does not keep"
                yield failure(_CHECK, message, "make that rule go by the client or the sender")
            elif found and lookup not in kept:
                yield failure(_CHECK, f"released mail skips {table}, which can {found[1]} mail", fix)
            elif text is None and lookup not in kept:
                yield warning(_CHECK, f"released mail skips {table}, and any FILTER or REDIRECT in its answers", fix)

    def problems(self) -> Iterator[Finding]:
        yield from self.listener_problems()
        if self._without_bcc and "cleanup_service_name" not in self._release.overrides:
            yield failure(_CHECK, f"{self._release.service} makes BCC copies as any listener does", _AS_DOCUMENTED)
        if self._postfix.settings["enable_original_recipient"].lower() == "no":
            message = "Postfix merges an alias with its target, so mail cannot be held for only some recipients"
            yield warning(_CHECK, message, "set enable_original_recipient = yes")
        for source in self._postfix.listeners:
            if source is self._release or source.port in SUBMISSION_PORTS or not source.ours:
                continue  # Its mail is never held.
            yield from self.milter_problems(source)
            yield from self.routing_problems(source)
            yield from self.table_problems(source)


def _listens_at(listener: Listener, setting: str | None) -> bool:
    return bool(setting and listener.port == parse_host_port(setting).port)


def _is_for_releases(config: Config, listener: Listener) -> bool:
    return _listens_at(listener, config.quarantine.smtp) or _listens_at(listener, config.quarantine.smtp_without_bcc)


def check_postfix_release(config: Config, postfix: Postfix) -> Iterator[Finding]:
    for release in (listener for listener in postfix.listeners if _is_for_releases(config, listener)):
        all_well = ok(_CHECK, f"mail released through {release.service} meets the site's other checks")
        without_bcc = _listens_at(release, config.quarantine.smtp_without_bcc)
        yield from or_else(_PostfixRelease(postfix, release, without_bcc).problems(), all_well)
    copying = [name for name in _BCC if postfix.settings[name]]
    if copying and config.policy.holds_mail and not config.quarantine.smtp_without_bcc:
        message = f"{copying[0]} is set, so its addresses get a partly held message again when it is released"
        yield failure(_CHECK, message, "add the listener for quarantine.smtp_without_bcc from docs/quarantine.md")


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
