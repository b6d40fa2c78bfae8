"""An account on another IMAP server. The connection is always encrypted, and the certificate is always verified."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imapclient import IMAPClient, exceptions

from milterd.errors import MilterdError
from milterd.mailboxes.imap import TIMEOUT_SECONDS, Account
from milterd.mailboxes.sources import unreadable
from milterd.system.owner import as_caller

_PORTS = {"imaps": 993, "imap": 143}
_FORM = "write imaps://USER@HOST, or imap://USER@HOST for STARTTLS; either may end in :PORT"


@as_caller()
def read_password(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            password = file.readline(4096).rstrip("\n")
    except OSError as error:
        raise MilterdError(unreadable(path, error)) from None
    except UnicodeDecodeError:
        raise MilterdError(f"{path} is not UTF-8 text", "save the password as UTF-8") from None
    if not password:
        raise MilterdError(f"the first line of {path} is empty", "put the password there")
    return password


@as_caller()
def _connect(host: str, port: int, starts_plain: bool) -> IMAPClient:
    context = ssl.create_default_context()
    try:
        client = IMAPClient(host, port, ssl=not starts_plain, ssl_context=context, timeout=TIMEOUT_SECONDS)
        if starts_plain:
            client.starttls(context)
    except ssl.SSLCertVerificationError as error:
        fix = "use the name on the certificate; for a private authority, set SSL_CERT_FILE to its certificate"
        raise MilterdError(f"the certificate of {host} cannot be verified: {error.verify_message}", fix) from None
    except exceptions.CapabilityError:
        raise MilterdError(f"{host} offers no STARTTLS, so no password was sent", "use imaps://") from None
    except (OSError, UnicodeError) as error:
        raise MilterdError(f"cannot connect to {host}, port {port}: {error}", _FORM) from None
    return client


def account(url: str, password_of: Callable[[str], str]) -> Account:
    """Return the account that a URL names. `password_of` is asked once, with the account's name."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or _PORTS.get(parts.scheme, 0)
    except ValueError:
        raise MilterdError("the IMAP URL is malformed", _FORM) from None
    if parts.password is not None:
        raise MilterdError(
            "other users can see a password in a URL", "leave it out, and type it or use --password-file"
        )
    if parts.scheme not in _PORTS or not parts.username or not parts.hostname or parts.path.strip("/"):
        raise MilterdError("the IMAP URL must name a user and a host, and no folder", _FORM)
    user, host = unquote(parts.username), parts.hostname
    name = f"{user} at {host}"
    password = password_of(name)

    def log_in() -> IMAPClient:
        client = _connect(host, port, starts_plain=parts.scheme == "imap")
        try:
            # The LOGIN command carries only ASCII.
            (client.login if (user + password).isascii() else client.plain_login)(user, password)
        except exceptions.LoginError as error:
            with suppress(OSError):
                client.shutdown()
            raise MilterdError(f"{host} refused the login of {user}: {error}", "check the name and password") from None
        return client

    return Account(name, user.lower(), log_in)
