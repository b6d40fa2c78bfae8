"""What the mail server knows about a message, apart from its content."""

import msgspec

from milterd.mail.addresses import canonical


class Envelope(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Addresses have no angle brackets, and the null sender is empty."""

    queue_id: str
    client_address: str = ""
    """The IP address that the message came from. It is empty if the mail server does not know it."""
    client_name: str = ""
    helo: str = ""
    login: str = ""
    """The name under which the client has authenticated, if it has."""
    sender: str = ""
    sender_options: list[str] = []
    """MAIL FROM's parameters, such as BODY=8BITMIME."""
    recipients: dict[str, list[str]] = {}
    """Each recipient as the client spelled it, with its RCPT TO parameters."""
    resolved: dict[str, str] = {}
    """What the mail server made of a recipient, if that differs from the spelling. Aliases are not yet expanded."""
    mailers: dict[str, str] = {}
    """For each recipient, the mail server's name for its way of delivery, such as `virtual`, if it gave one."""
    from_headers: bool = False
    """The addresses were read from headers, which a sender can write. They are recorded, but decide nothing."""

    def address_of(self, recipient: str) -> str:
        """Return a recipient's canonical address. Postfix completes a bare name, but Sendmail drops a local domain."""
        resolved = self.resolved.get(recipient, "")
        return canonical(resolved if "@" in resolved else recipient)
