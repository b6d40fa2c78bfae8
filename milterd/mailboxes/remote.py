"""An account on another IMAP server. The connection is always encrypted, and the certificate is always verified."""

import imaplib
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

from milterd.errors import MilterdError
from milterd.mailboxes.imap import TIMEOUT_SECONDS, Account, quoted
from milterd.mailboxes.sources import unreadable
from milterd.system.owner import as_caller

_PORTS = {"imaps": 993, "imap": 143}
_MAX_SECRET_CHARACTERS = 16_384
_FORM = "write imaps://USER@HOST, or imap://USER@HOST for STARTTLS; either may end in :PORT"


@as_caller()
def read_secret(path: Path) -> str:
    """Read a password or a token from the first line of a file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            secret = file.readline(_MAX_SECRET_CHARACTERS).rstrip("\n")
    except OSError as error:
        raise MilterdError(unreadable(path, error)) from None
    except UnicodeDecodeError:
        raise MilterdError(f"{path} is not UTF-8 text", "save it as UTF-8") from None
    if not secret:
        raise MilterdError(f"the first line of {path} is empty", "put the password or the token there")
    return secret


@as_caller()
def _connect(host: str, port: int, starts_plain: bool) -> imaplib.IMAP4:
    context = ssl.create_default_context()
    try:
        if not starts_plain:
            return imaplib.IMAP4_SSL(host, port, ssl_context=context, timeout=TIMEOUT_SECONDS)
        client = imaplib.IMAP4(host, port, timeout=TIMEOUT_SECONDS)
        if "STARTTLS" not in client.capabilities:
            client.shutdown()
            raise MilterdError(f"{host} offers no STARTTLS, so no password was sent", "use imaps://")
        client.starttls(context)
    except ssl.SSLCertVerificationError as error:
        fix = "use the name on the certificate; for a private authority, set SSL_CERT_FILE to its certificate"
        raise MilterdError(f"the certificate of {host} cannot be verified: {error.verify_message}", fix) from None
    except (OSError, UnicodeError) as error:
        raise MilterdError(f"cannot connect to {host}, port {port}: {error}", _FORM) from None
    return client


def _log_in(client: imaplib.IMAP4, user: str, secret: str, is_token: bool) -> None:
    """The secret is sent only in a way that the server has offered."""
    if is_token and "AUTH=XOAUTH2" in client.capabilities:
        # A refusal comes as a second challenge, which must be answered with an empty line.
        answers = iter([f"user={user}\1auth=Bearer {secret.strip()}\1\1".encode()])
        client.authenticate("XOAUTH2", lambda _: next(answers, b""))
    elif is_token:
        raise MilterdError(f"{client.host} takes no OAuth token, so none was sent", "use a password")
    elif "AUTH=PLAIN" in client.capabilities:
        client.authenticate("PLAIN", lambda _: f"\0{user}\0{secret}".encode())
    elif "LOGINDISABLED" in client.capabilities:
        fix = "put an OAuth access token in a file, and name that with --token-file"
        raise MilterdError(f"{client.host} takes no password, so none was sent", fix)
    else:
        client.login(quoted(user.encode()).decode(), secret)


def account(url: str, secret_of: Callable[[str], str], is_token: bool = False) -> Account:
    """Return the account that a URL names. `secret_of` is asked once for its password or token, by its name."""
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
    secret = secret_of(name)

    def log_in() -> imaplib.IMAP4:
        with ExitStack() as unless_logged_in:
            client = _connect(host, port, starts_plain=parts.scheme == "imap")
            unless_logged_in.callback(client.shutdown)
            try:
                _log_in(client, user, secret, is_token)
            except (imaplib.IMAP4.error, UnicodeError) as error:
                fix = "check the name, and that the token is fresh" if is_token else "check the name and password"
                fix += "; the password begins or ends with a space" if not is_token and secret != secret.strip() else ""
                raise MilterdError(f"{host} refused the login of {user}: {error}", fix) from None
            unless_logged_in.pop_all()
        return client

    return Account(name, user.lower(), log_in)
