"""What the mail server knows about a message, apart from its content."""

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
