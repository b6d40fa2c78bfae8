"""A phish, its near copies, and the mail that only reads like it."""

import itertools

from tests.rigs.mta import DOMAIN

NOTICE = """Dear {name},

A statement for your account ending in {number} is ready. We also noticed a sign-in from a new device, so please
review your recent activity and confirm your details within two days:

  https://{host}/review?id={number}{name}

If you have questions, our help pages are at https://www.harbourbank.example/help. Thank you for banking with us.
"""
PHISHER, BANK = "203.0.113.66", "198.51.100.20"
_numbers = itertools.count(1000)


def notice(name="customer", author="alerts@harbour-secure.example", host="login.harbour-secure.example", **changes):
    """The phish, unless it is changed. `before` and `after` go around its text, and `headers` on top."""
    number = next(_numbers)
    text = changes.get("before", "") + NOTICE.format(name=name, number=number, host=host) + changes.get("after", "")
    return (
        f"{changes.get('headers', '')}From: Harbour Bank <{author}>\nTo: {name}@{DOMAIN}\n"
        f"Subject: {changes.get('subject', 'Your statement is ready')}\nMessage-ID: <{number}@mail.example>\n\n{text}"
    ).encode()


def genuine(name="customer", **changes):
    return notice(name, "alerts@harbourbank.example", "www.harbourbank.example", **changes)


def near_copy(name, number):
    """The name, the link and in turn the sender and the subject vary."""
    author = f"notice{number}@mailer{number}.example" if number % 3 == 1 else "alerts@harbour-secure.example"
    subject = f"Action needed, {name}" if number % 4 == 1 else "Your statement is ready"
    return notice(name, author, f"s{number}.harbour-secure.example", subject=subject)
