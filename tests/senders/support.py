"""The made-up domains and messages that the tests of senders share."""

import itertools
import re

from tests.rigs.dns import dkim_records

GOOD_CLIENT, OTHER_CLIENT = "192.0.2.10", "198.51.100.66"
_numbers = itertools.count()


def zone():
    signers = ("bank.example", "mail.bank.example", "evil.example", "supplier.example", "suppiier.example")
    signers += ("news.example", "strict.example", "mail.strict.example", "co.uk", "evil.co.uk")
    return dkim_records(*signers) | {
        "bank.example": "v=spf1 include:out.bank.example -all",
        "out.bank.example": f"v=spf1 ip4:{GOOD_CLIENT} -all",
        "mail.strict.example": f"v=spf1 ip4:{GOOD_CLIENT} -all",
        "_dmarc.strict.example": "v=DMARC1; p=none; adkim=s; aspf=s",
        "evil.example": f"v=spf1 ip4:{OTHER_CLIENT} -all",
        "shop.example": f"v=spf1 ip4:{GOOD_CLIENT} ~all",
        "broken.example": "v=spf1 ip4:nonsense %{",
        "bad._domainkey.bank.example": "v=DKIM1; p=AAAA",
    }


def mail_from(author, raw, **headers):
    """Return the message with this From and a new Message-ID. Header names are written with _ for -."""
    head, _, body = raw.partition(b"\n\n")
    headers = {"From": author, "Message_ID": f"<m{next(_numbers)}@mail.example>", **headers}
    for name, value in headers.items():
        name = name.replace("_", "-").encode()
        head = re.sub(rb"(?im)^%b:.*\n?(?:[ \t].*\n?)*" % name, b"", head).rstrip(b"\n")
        head += b"\n%b: %b" % (name, value.encode())
    return head.lstrip(b"\n") + b"\n\n" + body


def header(raw, name):
    found = re.search(rb"(?im)^%b: *(.*)" % name.encode(), raw.partition(b"\n\n")[0])
    return found[1].decode() if found else ""


def reason(raw):
    return header(raw, "X-Milterd").partition(" reason=")[2]
