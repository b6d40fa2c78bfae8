"""Check that released mail meets the site's other checks, and that nothing holds it again or signs it.

The mail server drops a held message, and with it whatever its other checks decided or had still to decide. The
listener at `quarantine.smtp` must therefore make those checks again.
"""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from milterd.config import Config
from milterd.doctor.endpoints import reaches, read_endpoint
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.doctor.postconf import Listener, Milter, read_postfix, words
from milterd.quarantine.smtp import BANNER_WORD
from milterd.system.sockets import parse_host_port, parse_socket

_CHECK = "release"
_SUBMISSION_PORTS = (465, 587)
_STAGES = ("client", "helo", "sender", "relay", "recipient", "data", "end_of_data")
# These settings decide where an accepted message goes next.
_ROUTING = ("content_filter", "cleanup_service_name", "receive_override_options")
_LOOKUP = re.compile(r"\b(check_\w+_access|check_policy_service)[\s,]+(\w+:\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,{]+)")
_DIVERSION = re.compile(r"(?im)^[^#\n]*?[\s=:{](FILTER|REDIRECT|HOLD|BCC)\b")
_TEXT_TABLES = ("btree", "cdb", "cidr", "dbm", "hash", "lmdb", "pcre", "regexp", "texthash")
_AS_DOCUMENTED = "write the listener as docs/quarantine.md shows"


def _table_text(table: str) -> str | None:
    """Return a table's rules, or None if they are in a database or a server."""
    kind, _, name = table.removeprefix("proxy:").partition(":")
    if kind in ("inline", "static") or name.startswith("{"):
        return table
    with suppress(OSError):
        return Path(name).read_text(errors="replace") if kind in _TEXT_TABLES else None
    return None


def _lookups(listener: Listener) -> list[tuple[str, str]]:
    """List the access tables and policy services that a listener asks, also through restriction classes."""
    classes = set(words(listener.settings["smtpd_restriction_classes"]))
    texts = [listener.settings[f"smtpd_{stage}_restrictions"] for stage in _STAGES]
    found = []
    while texts:
        text = texts.pop()
        lookups = [lookup for lookup in _LOOKUP.findall(text) if lookup not in found]
        found += lookups
        named = classes.intersection(re.findall(r"\w+", text))
        classes -= named
        texts += [listener.settings.get(name, "") for name in named]
        texts += [_table_text(table) or "" for _, table in lookups]
    return found


class _PostfixRelease:
    def __init__(self, config: Config, listeners: list[Listener], release: Listener) -> None:
        self._socket, self._release = parse_socket(config.milter.socket), release
        self.sources = [
            listener
            for listener in listeners
            if listener is not release
            and listener.port not in _SUBMISSION_PORTS
            and any(map(self._is_milterd, listener.milters))
        ]
        """The listeners whose mail may be held."""
        self._asks_for_client = BANNER_WORD in release.settings["smtpd_banner"]

    def _is_milterd(self, milter: Milter) -> bool:
        address, queue = read_endpoint(milter.socket), Path(self._release.settings["queue_directory"])
        if isinstance(address, str):
            return any(reaches(str(queue / path), self._socket) for path in (address, address.lstrip("/")))
        return reaches(address, self._socket)

    def listener_problems(self) -> Iterator[Finding]:
        release, name = self._release, f"the release listener {self._release.service}"
        if any(map(self._is_milterd, release.milters)):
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
        others = ",".join(milter.socket for milter in source.milters if not self._is_milterd(milter))
        fix = f"{_AS_DOCUMENTED}, with -o smtpd_milters={others}"
        is_later = False
        for milter in source.milters:
            if self._is_milterd(milter):
                is_later = True
            elif milter.socket not in kept and is_later:
                yield failure(_CHECK, f"held mail never passes the milter {milter.socket}, which follows milterd", fix)
            elif milter.socket not in kept:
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
        kept = _lookups(self._release) if self._asks_for_client else []
        for check, table in _lookups(source):
            text = _table_text(table)
            found = _DIVERSION.search(text) if text else None
            fix = f"{_AS_DOCUMENTED}, and keep {check} {table} in its restrictions"
            if found and "_helo_" in check:
                message = f"{table} can {found[1]} mail by its HELO name, which held mail does not keep"
                yield failure(_CHECK, message, "make that rule go by the client or the sender")
            elif found and (check, table) not in kept:
                yield failure(_CHECK, f"released mail skips {table}, which can {found[1]} mail", fix)
            elif text is None and (check, table) not in kept:
                yield warning(_CHECK, f"released mail skips {table}, and any FILTER or REDIRECT in its answers", fix)

    def problems(self) -> Iterator[Finding]:
        yield from self.listener_problems()
        for source in self.sources:
            yield from self.milter_problems(source)
            yield from self.routing_problems(source)
            yield from self.table_problems(source)


def check_postfix_release(config: Config, directory: Path | None) -> Iterator[Finding]:
    if not config.quarantine.smtp:
        return
    port, listeners = parse_host_port(config.quarantine.smtp).port, read_postfix(directory).listeners
    for release in (listener for listener in listeners if listener.port == port):
        all_well = ok(_CHECK, f"mail released through {release.service} meets the site's other checks")
        yield from or_else(_PostfixRelease(config, listeners, release).problems(), all_well)


def sendmail_release_problems(
    config: Config, port: int | None, filters: Sequence[str], ours: Container[str]
) -> Iterator[Finding]:
    """Check the filters of one of Sendmail's listeners. `ours` has the names by which Sendmail knows milterd.

    Sendmail cannot be told the original client, so released mail passes no filter, and all must come before milterd.
    """
    if not config.quarantine.smtp:
        return
    if port == parse_host_port(config.quarantine.smtp).port:
        if filters:
            message = "the release listener has filters, which may hold or sign released mail"
            yield failure(_CHECK, message, "use MAIL_FILTER, and name the filters on the other listeners alone")
    elif port not in _SUBMISSION_PORTS and any(name in ours for name in filters) and filters[-1] not in ours:
        message = f"held mail never passes the filter {filters[-1]}, which follows milterd"
        yield failure(_CHECK, message, "name milterd last in InputMailFilters")
