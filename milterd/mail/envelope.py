"""What the mail server knows about a message, apart from its content, and how settings and rules name an address."""

import msgspec


class Envelope(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Addresses have no angle brackets, and the null sender is empty."""

    queue_id: str
    client_address: str = ""
    """The IP address that the message came from. It is empty if the mail server does not know it."""
    client_name: str = ""
    authenticated: bool = False
    sender: str = ""
    sender_options: list[str] = []
    """MAIL FROM's parameters, such as BODY=8BITMIME."""
    recipients: dict[str, list[str]] = {}
    """Each recipient as the mail server spelled it, with its RCPT TO parameters."""
    mailers: dict[str, str] = {}
    """For each recipient, the mail server's name for its way of delivery, such as `virtual`, if it gave one."""
    from_headers: bool = False
    """The addresses were read from headers, which a sender can write. They are recorded, but decide nothing."""


def _parts(address: str) -> tuple[str, str]:
    """Return the user and "@domain", in lower case. Either may be empty."""
    plain = address.lower().replace('"', "")
    user, at, domain = plain.rpartition("@")
    return (user, at + domain.rstrip(".")) if at else (plain, "")


def mailbox_of(address: str) -> str:
    """Return the form in which addresses are compared: User+anything@Example.com is user@example.com."""
    user, domain = _parts(address)
    return (user.partition("+")[0] or user) + domain


def patterns_for(address: str) -> list[str]:
    """List the ways to name an address, the most specific first: user+x@domain, user@domain, user+x, user, @domain."""
    user, domain = _parts(address)
    base = user.partition("+")[0] or user
    return [pattern for pattern in dict.fromkeys((user + domain, base + domain, user, base, domain)) if pattern]
