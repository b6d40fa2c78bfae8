"""Dovecot's settings as `doveconf` gives them, and our own files fitted to those settings."""

import re
import shlex
from importlib.resources import files
from itertools import count
from pathlib import Path

from milterd.errors import MilterdError
from milterd.mailboxes.dovecot import command, output_of

SOCKET = "/run/milterd/spamd.sock"
GROUP = "milterd-spamd"
FOLDER = "/etc/dovecot/milterd"
SCRIPTS = ("file-spam.sieve", "report-move.sieve")
PROGRAMS = {"milterd-report": "sieve_pipe_bin_dir", "milterd-ask": "sieve_execute_bin_dir"}
"""Each has the setting that names its folder."""
_JUNK_FOLDER = re.compile(r"namespace inbox \{.*?\n\}\n\n", re.DOTALL)


def shipped(name: str) -> str:
    """A wheel carries these files inside the package, and a checkout beside it."""
    package = Path(str(files("milterd")))
    in_wheel = package / "dovecot/files"
    return ((in_wheel if in_wheel.is_dir() else package.parent / "config/dovecot") / name).read_text("utf-8")


class Settings:
    def __init__(self, config: Path | None) -> None:
        self._doveconf = command("doveconf", config)
        self.text = self._ask("-n")
        """The settings that differ from Dovecot's defaults."""
        header = re.match(r"# (\d+\.\d+)\S* .*?: (.+)", self.text)
        if not header or header[1] not in ("2.3", "2.4"):
            found = self.text.partition("\n")[0]
            raise MilterdError(f"this is not Dovecot 2.3 or 2.4 ({found})", "adapt the files in config/dovecot by hand")
        self.version, self.path = header[1], Path(header[2]).absolute()

    def _ask(self, *arguments: str) -> str:
        return output_of([*self._doveconf, *arguments], "mend Dovecot's settings, and run this as root")

    def changed(self, name: str) -> str:
        """Return a setting's value if the site has set it, and else nothing."""
        found = re.search(rf"^ *{name} = (.*)", self.text, re.MULTILINE)
        return found[1] if found else ""

    def words(self, name: str, protocol: str = "") -> list[str]:
        """Return the words of a list, which 2.3 gives on one line and 2.4 as a block."""
        text = self._ask(*(["-f", f"protocol={protocol}"] if protocol else []), name)
        return re.findall(r"[^\s,={}]+", re.sub(r"(?m)^.* = no$", "", text))[1:]

    @property
    def junk_folders(self) -> list[str]:
        return re.findall(r'mailbox "?([^\n"]+?)"? \{[^{}]*special_use = [^\n]*\\Junk', self.text)

    def program(self, name: str) -> Path:
        """Sieve runs programs from one folder only, so a site that has such a folder keeps it."""
        return Path(self.changed(PROGRAMS[name]) or self.path.parent / "milterd") / name


def program_text(name: str, socket: str) -> str:
    return shipped(name).replace(f"socket={SOCKET}", f"socket={shlex.quote(socket)}")


def _beside_others(text: str, site: Settings) -> str:
    """In Dovecot 2.3 a later value replaces an earlier one, and scripts are numbered without gaps."""
    for name in ("sieve_plugins", "sieve_global_extensions"):
        ours = re.search(rf"{name} = (.*)", text)
        assert ours  # Our file sets both.
        merged = dict.fromkeys([*site.changed(name).split(), *ours[1].split()])
        if any(not word.startswith(("+", "-")) for word in merged) and name != "sieve_plugins":
            merged = dict.fromkeys(word.lstrip("+") for word in merged)  # A whole list takes no additions.
        text = text.replace(ours[0], f"{name} = {' '.join(merged)}")
    rule = next(number for number in count(1) if not site.changed(f"imapsieve_mailbox{number}_name"))
    free = next(name for number in count(1) if not site.changed(name := f"sieve_before{number if number > 1 else ''}"))
    return text.replace("imapsieve_mailbox1_", f"imapsieve_mailbox{rule}_").replace("sieve_before =", f"{free} =")


def fitted_config(site: Settings, group: str) -> str:
    """Return our file of settings, fitted to a site whose settings do not include it."""
    text = shipped(f"milterd-{site.version}.conf").replace(GROUP, group)
    text = text.replace(f"{FOLDER}/", f"{site.path.parent}/milterd/")
    for name, setting in PROGRAMS.items():
        text = text.replace(f"{setting} = {FOLDER}", f"{setting} = {site.program(name).parent}")
    # To name an extension that users may use among the global ones would take it from them.
    for_users = site.changed("sieve_extensions").split() if site.version == "2.3" else site.words("sieve_extensions")
    for name in (re.escape(word.lstrip("+")) for word in for_users):
        text = re.sub(rf" \+{name}\b|  {name} = yes\n(?=(?:.* = yes\n)*}}\nsieve_pipe)", "", text)
    if sockets := site.changed("sieve_execute_socket_dir"):
        text = re.sub(r"(_socket_dir = |unix_listener )\.", lambda found: found[1] + sockets, text)
    if set(site.junk_folders) - {"Junk"} or "namespace inbox {" not in site.text:
        text = _JUNK_FOLDER.sub("", text)
    return _beside_others(text, site) if site.version == "2.3" else text
