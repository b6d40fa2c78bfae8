"""Show where the admin's digest goes, since held mail expires only after someone has been told of it."""

import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, warning
from milterd.doctor.postconf import read_postfix, words
from milterd.errors import MilterdError
from milterd.quarantine.expiry import readers

_CHECK = "digest"
_PATIENCE_SECONDS = 30
_MAX_LOOKUPS = 50
_TABLE = re.compile(r"(?:\{(?:[^{}]|\{[^{}]*\})*\}|[^\s,{}])+")  # Inside braces, commas and spaces part nothing.
_UNREAD = ("root", "postmaster", "nobody")
_FIX = "set quarantine.digest_to to the whole address of a person who reads it"


class _Aliases:
    """Follows an address through Postfix's virtual aliases, and then through its local ones."""

    def __init__(self, directory: Path | None, settings: Mapping[str, str]) -> None:
        self._instance = ["-c", str(directory)] if directory else []
        self._settings = settings
        self._origin = settings["myorigin"]
        if self._origin.startswith("/"):  # Debian keeps the name in a file.
            self._origin = Path(self._origin).read_text().strip()
        self._local_domains = {domain.lower() for domain in words(settings["mydestination"])}
        self._seen: set[str] = set()

    def _look_up(self, program: str, setting: str, key: str) -> list[str]:
        path = shutil.which(program) or shutil.which(program, path="/usr/sbin")
        for table in _TABLE.findall(self._settings[setting]) if path else []:
            command = [str(path), *self._instance, "-q", key, "--", table.removeprefix("proxy:")]
            try:
                found = subprocess.run(command, capture_output=True, errors="replace", timeout=_PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                raise MilterdError(f"the table {table} does not answer", "run `postfix check`") from None
            if found.stdout.strip():
                return [target.strip() for target in found.stdout.strip().split(",")]
        return []

    def _is_new(self, step: str) -> bool:
        is_new = step not in self._seen and len(self._seen) < _MAX_LOOKUPS
        self._seen.add(step)
        return is_new

    def ends(self, address: str) -> list[str]:
        """Return where mail to an address ends. A mailbox on the mail server itself has no domain."""
        if address.startswith(("/", "|", '"|', ":include:")):
            return [address]
        user, _, domain = address.lower().partition("@")
        domain = domain or self._origin.lower()
        whole, is_local = f"{user}@{domain}", domain in self._local_domains
        if self._is_new(whole):
            for key in (whole, *[user] * (is_local or domain == self._origin.lower()), "@" + domain):
                if targets := self._look_up("postmap", "virtual_alias_maps", key):
                    return [end for target in targets for end in self.ends(user * target.startswith("@") + target)]
        return self._local_ends(user) if is_local else [whole]

    def _local_ends(self, user: str) -> list[str]:
        targets = self._look_up("postalias", "alias_maps", user) if self._is_new(user) else []
        return [end for target in targets for end in self.ends(target)] or [user]


def _described(address: str, ends: list[str]) -> str:
    places = [f"{end}'s mailbox on this server" if end.replace("-", "").isalnum() else end for end in ends]
    return address if ends in ([], [address.lower()]) and "@" in address else f"{address} ({', '.join(places)})"


def check_digest(config: Config, directory: Path | None, has_postfix: bool) -> Iterator[Finding]:
    if not config.policy.holds_mail:
        return
    addresses, counted = config.quarantine.digest_to, readers(config.quarantine)
    ends: dict[str, list[str]] = {}
    if has_postfix:
        settings = read_postfix(directory).settings
        ends = {to: list(dict.fromkeys(_Aliases(directory, settings).ends(to))) for to in addresses}
    places = ", ".join(_described(to, ends[to]) if ends else to for to in addresses)
    goes = f"the admin's digest goes to {places or 'nobody'}"
    if not counted:
        kept = (
            "mail expires only where a recipient's own digest listed it" if config.web.url else "no held mail expires"
        )
        yield warning(_CHECK, f"{goes}, which does not count as telling anyone, so {kept}", _FIX)
    elif ends and all(end in (*_UNREAD, "/dev/null") for to in counted for end in ends[to]):
        yield failure(_CHECK, f"{goes}, so held mail can expire unseen", _FIX)
    else:
        yield ok(_CHECK, goes)
