"""Check that Dovecot files tagged mail, and that users' moves reach milterd."""

import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.dovecot.settings import PROGRAMS, SCRIPTS, Settings, program_text, shipped
from milterd.errors import MilterdError
from milterd.system.processes import find_program
from milterd.system.sockets import parse_socket

_INSTALL = "run `milterd dovecot install`"


def _running(dovecot_config: Path | None) -> Settings | None:
    """Return the settings of the Dovecot that was named, or else of one that runs on this host."""
    if dovecot_config:
        return Settings(dovecot_config)
    try:
        site = Settings(None)
        return site if (Path(site.words("base_dir")[0]) / "master.pid").exists() else None
    except (MilterdError, PermissionError):
        return None


def _script_problems(site: Settings) -> Iterator[Finding]:
    for name in SCRIPTS:
        named = re.search(rf"(/[^\s:]*/{re.escape(name)})", site.text)
        if not named or not Path(named[1]).is_file():
            yield failure("dovecot", f"Dovecot does not have the script {name}", _INSTALL)
        elif Path(named[1]).read_text("utf-8", "replace") != shipped(name):
            yield warning("dovecot", f"{named[1]} was edited, or is from another version", f"if not edited, {_INSTALL}")
    for protocol, plugin in (("imap", "imap_sieve"), ("lmtp", "sieve"), ("lda", "sieve")):
        if plugin not in site.words("mail_plugins", protocol):
            fix = f"add it to mail_plugins in the last `protocol {protocol}` block"
            yield failure("dovecot", f"Dovecot's {protocol} does not load the plugin {plugin}", fix)
    for needed in ("sieve_imapsieve", "sieve_extprograms", "vnd.dovecot.pipe", "vnd.dovecot.execute", "editheader"):
        if needed not in site.text:
            yield failure("dovecot", f"a later setting of Dovecot's turns off {needed}", _INSTALL)


def _answers(path: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(path)
            connection.sendall(b"PING SPAMC/1.5\r\n\r\n")
            return b"PONG" in connection.recv(100)
    except PermissionError:
        raise
    except OSError:
        return False


def _report_problems(config: Config, site: Settings) -> Iterator[Finding]:
    path, group = parse_socket(config.spamd.socket) if config.spamd.socket else None, config.spamd.group
    if not isinstance(path, str) or not group:
        yield failure("dovecot", "milterd has no unix spamd.socket with a spamd.group, so moves are lost", _INSTALL)
        return
    for program in map(site.program, PROGRAMS):
        named = re.findall(r"(?m)^socket=.*\n", program_text(program.name, path))
        if not os.access(program, os.X_OK) or not program.stat().st_mode & 0o001:
            yield failure("dovecot", f"{program} is missing, or Dovecot may not run it", f"remove it, and {_INSTALL}")
        elif named[0] not in program.read_text():
            yield failure("dovecot", f"{program} uses another socket than {path}", _INSTALL)
    if not find_program("spamc"):
        yield failure("dovecot", "spamc, which sends the reports, is not installed", "run `apt-get install spamc`")
    if group not in site.words("mail_access_groups"):
        yield failure("dovecot", f"Dovecot's mail_access_groups lacks {group}, so it cannot reach {path}", _INSTALL)
    if not _answers(path):
        yield failure("dovecot", f"nothing answers at {path}, so moves are lost", "restart milterd")


def check_dovecot(config: Config, dovecot_config: Path | None) -> Iterator[Finding]:
    """On a host where no Dovecot runs there is nothing to say."""
    site = _running(dovecot_config)
    if not site:
        return
    if "milterd/report-ham.sieve" in site.text:
        yield failure("dovecot", "Dovecot runs milterd's older scripts, which can report spam as good mail", _INSTALL)
    elif not any(name in site.text for name in SCRIPTS):
        yield warning("dovecot", "Dovecot does not tell milterd when users move mail to or from Junk", _INSTALL)
    elif "sieve_execute_bin_dir" not in site.text or not site.program("milterd-ask").exists():
        yield warning(
            "dovecot",
            "Dovecot has an earlier milterd's scripts, which forward spam and ask for no user's own verdict",
            _INSTALL,
        )
    else:
        all_well = ok("dovecot", f"Dovecot {site.version} files each user's spam in Junk, and reports users' moves")
        yield from or_else([*_script_problems(site), *_report_problems(config, site)], all_well)
