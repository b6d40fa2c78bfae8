"""Check where digests go, and that released mail meets the site's other checks, and is neither held again nor signed.

The mail server drops a held message, and with it whatever its other checks decided or had still to decide. The
listener at `quarantine.smtp` must therefore make those checks again.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.mail_server import SUBMISSION_PORTS, Listener
from milterd.doctor.postconf import Postfix, words
from milterd.doctor.previous_filter import SPAM_FILTER
from milterd.quarantine.expiry import readers
from milterd.quarantine.smtp import BANNER_WORD

_CHECK = "release"
# These settings decide where an accepted message goes next.
_ROUTING = ("content_filter", "cleanup_service_name", "receive_override_options")
_BCC = ("always_bcc", "recipient_bcc_maps", "sender_bcc_maps")
_DIVERSION = re.compile(r"(?im)^[^#\n]*?[\s=:{](FILTER|REDIRECT|HOLD|BCC)\b")
_AS_DOCUMENTED = "write the listener as docs/quarantine.md shows"


def _asks_for_client(release: Listener) -> bool:
    return BANNER_WORD in release.settings["smtpd_banner"]


def _listener_problems(release: Listener) -> Iterator[Finding]:
    name = f"the release listener {release.service}"
    if any(milter.is_meant for milter in release.milters):
        fix = "set quarantine.smtp to a listener of its own" if release.port == 25 else _AS_DOCUMENTED
        yield failure(_CHECK, f"{name} has milterd among its milters, which would hold released mail again", fix)
    elif release.milters and not _asks_for_client(release):
        message = f"{name} has milters, which take released mail for local, so a DKIM signer would sign forgeries"
        yield failure(_CHECK, message, f"{_AS_DOCUMENTED}, with its smtpd_banner and XCLIENT lines")
    elif release.milters and release.settings["milter_macro_daemon_name"] == "ORIGINATING":
        message = f"{name} calls itself ORIGINATING, so a DKIM signer would sign forgeries"
        yield failure(_CHECK, message, "take milter_macro_daemon_name from it")
    if not _asks_for_client(release):
        return
    if not re.search(r"127\.|::1|localhost", release.settings["smtpd_authorized_xclient_hosts"]):
        message = f"{name} does not let milterd name the original client, so nothing can be released"
        yield failure(_CHECK, message, "give it -o smtpd_authorized_xclient_hosts=127.0.0.1")
    if words(release.settings["smtpd_client_restrictions"])[:2] == ["permit_mynetworks", "reject"]:
        yield failure(_CHECK, f"{name} refuses outside clients, in whose name released mail comes", _AS_DOCUMENTED)


def _milter_problems(source: Listener, release: Listener) -> Iterator[Finding]:
    kept = {milter.socket for milter in release.milters}
    # A spam filter before milterd has had its say, and the person who releases a message overrules it.
    heard = [milter.socket for milter in source.before_ours if SPAM_FILTER.search(milter.socket)]
    others = [milter for milter in source.milters if not (milter.is_ours or milter.socket in heard)]
    fix = f"{_AS_DOCUMENTED}, with -o smtpd_milters={','.join(milter.socket for milter in others)}"
    for name in sorted(kept.intersection(heard)):
        yield warning(_CHECK, f"{name} may take released mail for spam again, and so keep it from the inbox", fix)
    for milter in (milter for milter in others if milter.socket not in kept):
        if milter in source.after_ours:
            yield failure(_CHECK, f"held mail never passes the milter {milter.socket}, which follows milterd", fix)
        else:
            message = f"if {milter.socket} puts mail on hold or changes its recipients, releasing forgets that"
            yield warning(_CHECK, message, fix)


def _routing_problems(source: Listener, release: Listener) -> Iterator[Finding]:
    for name in _ROUTING:
        theirs, ours = (set(words(listener.settings[name])) - {"no_milters"} for listener in (source, release))
        if name == "content_filter" and not theirs:
            continue  # A filter that only released mail passes takes nothing away.
        if name == "receive_override_options" and all(map(release.overrides.get, (name, "content_filter"))):
            continue  # This only leaves aliases to the listener to which that filter returns the mail.
        if theirs != ours:
            message = f"{source.service} has {name} = {source.settings[name]}, and the release listener differs"
            yield failure(_CHECK, message, f"give it -o {name}={','.join(words(source.settings[name]))}")


def _table_problems(source: Listener, release: Listener) -> Iterator[Finding]:
    """Without its original client, released mail passes permit_mynetworks, and meets no table."""
    kept = release.lookups if _asks_for_client(release) else []
    for lookup in source.lookups:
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


def _problems(postfix: Postfix, release: Listener) -> Iterator[Finding]:
    yield from _listener_problems(release)
    ties = [f"{name} is set" for name in _BCC if postfix.settings[name]]
    ties += ["enable_original_recipient is off"] * (postfix.settings["enable_original_recipient"].lower() == "no")
    if ties:
        message = f"{ties[0]}, so spam that would be held for only some of its recipients is tagged instead"
        yield warning(_CHECK, message, "unless this Postfix is the host's default, give milterd its MAIL_CONFIG")
    for source in postfix.listeners:
        if source is not release and source.ours and source.port not in SUBMISSION_PORTS:  # Its mail may be held.
            for problems in (_milter_problems, _routing_problems, _table_problems):
                yield from problems(source, release)


def check_postfix_release(config: Config, postfix: Postfix) -> Iterator[Finding]:
    for release in (listener for listener in postfix.listeners if listener.is_for_releases(config)):
        all_well = ok(_CHECK, f"mail released through {release.service} meets the site's other checks")
        yield from or_else(_problems(postfix, release), all_well)


def _described(address: str, ends: list[str]) -> str:
    places = [f"{end}'s mailbox on this server" if end.replace("-", "").isalnum() else end for end in ends]
    return address if ends in ([], [address.lower()]) and "@" in address else f"{address} ({', '.join(places)})"


def check_digest(config: Config, ends: Mapping[str, list[str]], outside: Sequence[str] = ()) -> Iterator[Finding]:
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
    elif set(counted) <= set(outside):
        message = f"{goes}, in no domain that this host has had mail for; if it bounces, held mail expires unseen"
        yield warning("digest", message, "check the spelling of quarantine.digest_to")
    else:
        yield ok("digest", goes)
