"""Signs: habits of spam that are the same at every site, and that no word of a message shows. Nothing here does I/O."""

import re
from collections.abc import Sequence

from milterd.mail.caching import cached

SIGNS = {
    "sign:hidden-text": "It contains text that a reader is not meant to see",
    "sign:invisible-characters": "Invisible characters split its words",
    "sign:look-alike-letters": "Its words are disguised with letters that only look alike",
    "sign:too-complex": "It is built in a very unusual way",
    "sign:unusual-domain": "It comes from or links to a newer kind of domain, such as .click",
    "sign:borrowed-name": "The sender's name has a brand, or the recipient's own domain, which its address lacks",
    "sign:free-reply-to": "Replies would go to another address, at a free mail service",
    "sign:nameless-link": "It links to a bare network address, or to a page on a free hosting service",
    "sign:address-in-link": "A link hands the recipient's address to a script in the page, as false login forms do",
    "sign:attached-page": "It has a web page as an attachment",
    "sign:false-reply": "Its subject poses as a reply, but it answers no message",
}
"""The fact for each sign that has a weight of its own, and what it means. Reading the body finds the first four."""

_ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]++@([\w-]++(?:\.[\w-]++)++)")

# Every ending of two letters is a country's. These longer ones are old, reserved, regional, or mostly in honest use.
_USUAL_ENDINGS = frozenset(
    """
    com org net edu gov mil int info biz name aero coop museum arpa example test invalid app dev google bank cat eus gal
    bzh scot wales cymru swiss tirol wien berlin hamburg koeln bayern nrw paris london brussels amsterdam
    """.split()  # noqa: SIM905
)
_FREE_HOSTING = (
    *(".r2.dev", ".pages.dev", ".workers.dev", ".web.app", ".vercel.app", ".netlify.app", ".firebaseapp.com"),
    *(".glitch.me", ".dweb.link", ".web.core.windows.net", ".weebly.com", ".wixsite.com", ".duckdns.org"),
    ".000webhostapp.com",
)
FREE_MAIL = re.compile(
    r"(?:gmail|googlemail|yahoo|ymail|hotmail|outlook|live|msn|aol|icloud|gmx|mail|email|yandex|proton|protonmail"
    r"|zoho|zohomail|qq|163|126|yeah|sina|foxmail|aliyun|naver|daum|rediffmail)\.(?:com?\.)?[a-z]+"
)
# A brand that is also a word or a name, such as Chase or Target, would mark honest senders.
_BRANDS = frozenset(
    """
    adobe alibaba aliexpress amazon americanexpress barclays binance coinbase costco cpanel cvs dhl docusign dpd
    dropbox ebay facebook fedex homedepot hsbc instagram kohls linkedin lowes maersk marriott mastercard mcafee mercari
    metamask microsoft netflix paypal rakuten samsclub santander spotify starbucks usps verizon walgreens walmart
    wellsfargo wetransfer whatsapp xfinity
    """.split()  # noqa: SIM905
)
_LETTERS = re.compile("[a-z]+")
_ADDRESS_IN_FRAGMENT = re.compile(r"#[^\s@#]{0,100}+@[\w-]++\.\w")


@cached
def last_address(value: str) -> tuple[str, str]:
    """Return the last address in a header's value and its domain, or two empty strings."""
    found = _ADDRESS.search(value, value.rfind("<") + 1) or _ADDRESS.search(value)
    return (found[0], found[1]) if found else ("", "")


def _is_unusual(domain: str) -> bool:
    _, dot, ending = domain.rpartition(".")
    if len(ending) < 3 or ending in _USUAL_ENDINGS:
        return False
    return bool(dot) and ending.isalpha() and ending.isascii() and not ending.startswith("local")


@cached
def _brands_in(name: str) -> frozenset[str]:
    words = _LETTERS.findall(name.replace("'", ""))
    return _BRANDS.intersection([*words, *map(str.__add__, words, words[1:])])


def sender_signs(fields: dict[str, str], subject: str, recipients_domain: str) -> list[str]:
    """The fields and the subject are in lower case."""
    if "from" not in fields:
        return []
    name, (address, domain) = fields["from"].rpartition("<")[0], last_address(fields["from"])
    signs = ["unusual-domain"] if _is_unusual(domain) else []
    if domain and (brands := _brands_in(name)) and not any(brand in domain.replace("-", "") for brand in brands):
        signs.append("borrowed-name")
    if recipients_domain and recipients_domain in name and not f".{domain}".endswith(f".{recipients_domain}"):
        signs.append("borrowed-name")
    if "reply-to" in fields:
        replies_to, service = last_address(fields["reply-to"])
        if replies_to != address and FREE_MAIL.fullmatch(service):
            signs.append("free-reply-to")
    if subject.startswith("re:") and "in-reply-to" not in fields and "references" not in fields:
        signs.append("false-reply")
    return signs


def _host_sign(host: str) -> str:
    if not host.strip("0123456789.") or "ipfs" in host or f".{host}".endswith(_FREE_HOSTING):
        return "nameless-link"
    return "unusual-domain" if _is_unusual(host) else ""


def link_signs(hosts: Sequence[str], targets: Sequence[str]) -> list[str]:
    """One odd host among many, as in a signature or a newsletter, is no sign."""
    signs = list(filter(None, map(_host_sign, hosts)))
    if 2 * len(signs) < len(hosts):
        signs = []
    if targets and _ADDRESS_IN_FRAGMENT.search(" ".join(targets)):
        signs.append("address-in-link")
    return signs
