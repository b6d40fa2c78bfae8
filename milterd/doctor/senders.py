"""Check for another spam filter before milterd, and for a name server that can verify senders."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from milterd.config import Config
from milterd.doctor.endpoints import reaches, read_endpoint
from milterd.doctor.findings import Finding, ok, warning
from milterd.doctor.postconf import read_postfix
from milterd.doctor.sendmail import DEFAULT_CF
from milterd.senders.snapshot import Snapshot
from milterd.senders.verification import MAX_SECONDS
from milterd.storage.layout import Store
from milterd.system.sockets import parse_socket

# A milter is known by a word in its socket's path or its name, or by its customary port.
_SPAM_FILTER = re.compile(r"spam|bogo|crm114|amavis|mimedefang|\b11332\b", re.IGNORECASE)
_OTHER_TOOL = re.compile(r"dkim|dmarc|openarc|spf|srs|clam|grey|\b(889[1-4]|12301|54321|7357)\b", re.IGNORECASE)

Chain = tuple[Sequence[str], Sequence[str]]
"""The milters of one listener that come before milterd, and those that come after it."""


def _postfix_chains(config: Config, directory: Path | None) -> Iterator[Chain]:
    postfix, address = read_postfix(directory), parse_socket(config.milter.socket)
    queue = Path(postfix.settings["queue_directory"])
    for listener in postfix.listeners:
        sockets = [milter.socket for milter in listener.milters]
        for position, endpoint in enumerate(map(read_endpoint, sockets)):
            in_queue = str(queue / endpoint.lstrip("/")) if isinstance(endpoint, str) else None
            if reaches(endpoint, address) or reaches(in_queue, address):
                yield sockets[:position], sockets[position + 1 :]
                break


def _sendmail_chains(config: Config, path: Path) -> Iterator[Chain]:
    text, address = re.sub(r"\n[ \t]+", " ", path.read_text(errors="replace")), parse_socket(config.milter.socket)
    sockets = dict(re.findall(r"(?m)^X([^\s,]+)\s*,(?:.*,)?\s*S\w*\s*=\s*([^\s,]+)", text))
    for listed in re.findall(r"(?im)^O.*\bInputMailFilters\s*=(.*)", text):
        names = [name for name in re.findall(r"[^\s,;]+", listed) if name in sockets]
        described = [f"{name} ({sockets[name]})" for name in names]
        for position, name in enumerate(names):
            if reaches(read_endpoint(sockets[name]), address):
                yield described[:position], described[position + 1 :]
                break


def check_previous_filter(
    config: Config, postfix: Path | None, sendmail: Path | None, has_postfix: bool
) -> Iterator[Finding]:
    if has_postfix:
        chains = list(_postfix_chains(config, postfix))
    else:
        chains = list(_sendmail_chains(config, sendmail or DEFAULT_CF)) if sendmail or DEFAULT_CF.exists() else []
    earlier = list(dict.fromkeys(milter for before, _ in chains for milter in before))
    known = list(filter(_SPAM_FILTER.search, earlier))
    unknown = [milter for milter in earlier if not _OTHER_TOOL.search(milter)]
    later = [milter for _, after in chains for milter in after if _SPAM_FILTER.search(milter)]
    if config.policy.previous_filter and later and not unknown:
        message = f"{later[0]} runs after milterd, which so never sees its verdict"
        yield warning("previous filter", message, "list it before milterd")
    elif config.policy.previous_filter:
        yield ok("previous filter", "mail that another filter has called spam is tagged")
    elif (known or unknown) and not config.policy.shadow:
        name = (known or unknown)[0]
        message = f"{name} runs before milterd. If it marks spam, milterd removes the mark, and the mail may pass"
        fix = "set policy.previous_filter: true" + ("" if known else ", unless it is no spam filter")
        yield warning("previous filter", message, fix)


def check_resolver(config: Config) -> Iterator[Finding]:
    """A site that has set no name server, and has no sender to verify yet, is asked nothing."""
    snapshot = Snapshot(Store(config.store))
    snapshot.refresh()
    if not (config.dns.nameservers or snapshot.rules or snapshot.hash_files):
        return
    from milterd.senders.resolver import DnsError, Resolver

    names = ", ".join(config.dns.nameservers) or "the system's resolver"
    try:
        Resolver(config.dns.nameservers, MAX_SECONDS).records(".", "NS")
    except DnsError as error:
        message = f"{names} cannot look up names ({error}), so no sender can be verified"
        yield warning("dns", message, "mend it, or name a working resolver in dns.nameservers")
    else:
        yield ok("dns", f"{names} answers")
