"""The accounts of this host's Dovecot. Dovecot reads the mail itself, whatever its storage or encryption."""

import imaplib
import io
import os
import pwd
import re
import select
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from milterd.errors import MilterdError
from milterd.mailboxes.imap import TIMEOUT_SECONDS, Account
from milterd.system.owner import as_caller
from milterd.system.processes import find_program

_FIRST_PERSON, _NOBODY = 1000, 65534  # These are user IDs.


def command(name: str, config: Path | None) -> list[str]:
    """Return the start of a command line for one of Dovecot's programs."""
    program = find_program(name)
    if not program:
        raise MilterdError(f"Dovecot's program {name} is not installed", "for another server, use `train --imap URL`")
    return [program, "-c", str(config)] if config else [program]


def _complaint(log: bytes) -> str:
    """Return the first error in what one of Dovecot's programs logged."""
    found = re.search(r"(?:Error|Fatal|Panic|error): (.*)", log.decode(errors="replace"))
    return found[1] if found else ""


def output_of(arguments: Sequence[str], fix: str) -> str:
    try:
        result = subprocess.run(arguments, capture_output=True, stdin=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise MilterdError(f"{arguments[0]} gave no answer in {TIMEOUT_SECONDS} s", fix) from None
    if result.returncode:
        raise MilterdError(f"{Path(arguments[0]).name} failed: {_complaint(result.stderr) or result.returncode}", fix)
    return result.stdout.decode(errors="replace")


@as_caller()
def is_running(config: Path | None) -> bool:
    """Raises MilterdError if that cannot be told, as when the settings are wrong or we are not root."""
    if not find_program("doveadm"):
        return False
    try:
        output_of([*command("doveadm", config), "service", "status"], "run this as root, and check Dovecot's settings")
    except MilterdError as error:
        if re.search(r"connect.*(No such file|Connection refused)", error.cause):
            return False
        raise
    return True


class _Answers(io.FileIO):
    """The end of a pipe that gives up on a process which hangs. Dovecot's imap refuses to start on a socket."""

    def readinto(self, buffer: Any) -> int | None:
        if not select.select([self], [], [], TIMEOUT_SECONDS)[0]:
            raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")
        return super().readinto(buffer)


class _Session(imaplib.IMAP4_stream):
    """Talks to an imap process that starts already logged in. Unlike its base class, it uses no shell."""

    process: subprocess.Popen[bytes]

    def __init__(self, arguments: Sequence[str], log: IO[bytes]) -> None:
        with as_caller():  # Dovecot itself gives up root's rights for those of the user's mail.
            self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        try:
            super().__init__("")
        except (OSError, imaplib.IMAP4.error):
            self.shutdown()
            raise

    def open(self, host: str | None = None, port: int | None = None, timeout: float | None = None) -> None:
        assert self.process.stdin and self.process.stdout
        self.writefile = self.process.stdin
        self.readfile = io.BufferedReader(_Answers(self.process.stdout.fileno(), closefd=False), 1 << 16)

    def shutdown(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):  # ValueError means that the pipes are closed already.
            self.process.communicate(timeout=5)
        self.process.kill()
        self.process.wait()


class DovecotAccount(Account):
    """An imap process that we start logs to us, and not to Dovecot's log, so its errors are quoted."""

    def __init__(self, config: Path | None, user: str) -> None:
        super().__init__(user, user.lower(), self._start)
        self._arguments = [*command("doveadm", config), "exec", "imap", "-u", user]
        self._log: IO[bytes] | None = None
        self._logged = ""

    def _start(self) -> imaplib.IMAP4:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it.
        return _Session(self._arguments, self._log)

    def close(self) -> None:
        super().close()
        log, self._log = self._log, None
        if log:
            with log:
                log.seek(0)
                self._logged = _complaint(log.read(1 << 16))

    def _cause(self, error: Exception) -> str:
        return (self._logged or str(error)) + ("" if os.geteuid() == 0 else " (this needs root)")


@as_caller()
def _is_service_account(config: Path | None, user: str) -> bool:
    """Dovecot's default settings also list accounts such as `nobody` and `dnsmasq`, which own no home for mail."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        return False
    with suppress(OSError):
        if Path(account.pw_dir).stat().st_uid == account.pw_uid:
            return False
    if _FIRST_PERSON <= account.pw_uid < _NOBODY:
        return False
    with suppress(MilterdError):  # A virtual user may have the same name as a service, but not its user ID.
        return output_of([*command("doveadm", config), "user", "-f", "uid", user], "").strip() == str(account.pw_uid)
    return False


def accounts(config: Path | None, users: Sequence[str] = ()) -> list[Account]:
    """Return the accounts of the users named, or else of every user that Dovecot can list."""
    fix = "run this as root while Dovecot runs; if its user database cannot list users, name each with --user"
    listing = [*command("doveadm", config), "user", "*"]
    if not users:
        listed = sorted(filter(None, output_of(listing, fix).splitlines()))
        users = [user for user in listed if not _is_service_account(config, user)]
    if not users:
        raise MilterdError("Dovecot lists no users", "name each with --user")
    return [DovecotAccount(config, user) for user in dict.fromkeys(users)]
