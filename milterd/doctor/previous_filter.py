"""Check for another spam filter among the milters, whose verdict could be lost."""

import re
from collections.abc import Iterator, Sequence

from milterd.config import PolicyConfig
from milterd.doctor.findings import Finding, ok, warning
from milterd.doctor.mail_server import Listener, Milter

_CHECK = "previous filter"
# A milter is known by a word in its socket's path or its name, or by its customary port.
SPAM_FILTER = re.compile(r"spam|bogo|crm114|amavis|mimedefang|\b11332\b", re.IGNORECASE)
_OTHER_TOOL = re.compile(r"dkim|dmarc|openarc|spf|srs|clam|grey|\b(889[1-4]|12301|54321|7357)\b", re.IGNORECASE)


def _described(milter: Milter) -> str:
    return milter.name if milter.name == milter.socket else f"{milter.name} ({milter.socket})"


def check_previous_filter(policy: PolicyConfig, listeners: Sequence[Listener]) -> Iterator[Finding]:
    earlier = [_described(milter) for listener in listeners for milter in listener.before_ours]
    later = [_described(milter) for listener in listeners for milter in listener.after_ours]
    known, known_later = list(filter(SPAM_FILTER.search, earlier)), list(filter(SPAM_FILTER.search, later))
    unknown = [milter for milter in earlier if not _OTHER_TOOL.search(milter)]
    if policy.previous_filter and known_later and not unknown:
        message = f"{known_later[0]} runs after milterd, which so never sees its verdict"
        yield warning(_CHECK, message, "list it before milterd")
    elif policy.previous_filter and listeners and not (known or unknown or policy.relays):
        message = "policy.previous_filter is on, but no spam filter is among the milters before milterd"
        yield warning(_CHECK, message, "list it again, or remove that setting, unless the filter runs in another way")
    elif policy.previous_filter:
        yield ok(_CHECK, "mail that another filter has called spam is tagged")
    elif (known or unknown) and not policy.shadow:
        name = (known or unknown)[0]
        message = f"{name} runs before milterd. If it marks spam, milterd removes the mark, and the mail may pass"
        fix = "set policy.previous_filter: true" + ("" if known else ", unless it is no spam filter")
        yield warning(_CHECK, message, fix)
