"""Wire Dovecot to milterd. If Dovecot refuses the result, every file is put back as it was."""

import grp
import os
import pwd
import re
from contextlib import ExitStack, suppress
from pathlib import Path

from milterd.config import Config
from milterd.config_file import DEFAULT_PATH, read_config
from milterd.dovecot.settings import GROUP, PROGRAMS, SCRIPTS, SOCKET, Settings, fitted_config, program_text, shipped
from milterd.errors import MilterdError
from milterd.mailboxes.dovecot import command, output_of
from milterd.storage.files import write_file
from milterd.storage.layout import Store
from milterd.system.owner import as_owner
from milterd.system.processes import find_program
from milterd.system.sockets import parse_socket

_OUR_CONFIG = "conf.d/99-milterd.conf"


def _write(undo: ExitStack, path: Path, text: str, mode: int = 0o644) -> None:
    """Write in place, so that a file which exists keeps its owner, its mode and any link to it."""
    if not path.parent.exists():
        path.parent.mkdir()
        path.parent.chmod(0o755)
    if path.exists():
        undo.callback(path.write_bytes, path.read_bytes())
    else:
        path.touch()
        path.chmod(mode)
        undo.callback(path.unlink)
    path.write_text(text, "utf-8", "surrogateescape")


def _text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", "surrogateescape")


def _with_spamd(undo: ExitStack, config: Config, path: Path | None) -> Config:
    """Add the socket and its group to milterd's settings, where those are not set."""
    wanted = {"socket": f"unix:{SOCKET}", "group": GROUP}
    lines = "".join(f"  {name}: {value}\n" for name, value in wanted.items() if not getattr(config.spamd, name))
    if not lines:
        return config
    by_hand = f"set spamd.socket to unix:{SOCKET} and spamd.group to {GROUP}, and run this again"
    if not path:
        raise MilterdError("milterd has no file of settings", f"write {DEFAULT_PATH}, {by_hand}")
    text, sections = re.subn(r"(?m)^spamd:[ \t]*(?:#.*)?\n", lambda found: found[0] + lines, _text_of(path) + "\n")
    _write(undo, path, text.removesuffix("\n") if sections else f"{text}spamd:\n{lines}")
    try:
        return read_config(path)
    except MilterdError:
        raise MilterdError(f"cannot add the spamd socket to {path} in the form that it has", by_hand) from None


def _join_group(config: Config, group: str) -> bool:
    """Make the group, and put the store's owner in it, who must give the socket to it. Tells if anything changed."""
    fix = f"make the group {group} with milterd's user in it, and run this again"
    try:
        known = grp.getgrnam(group)
    except KeyError:
        output_of([find_program("groupadd") or "groupadd", "--system", group], fix)
        known = grp.getgrnam(group)
    with suppress(KeyError, FileNotFoundError):
        owner = pwd.getpwuid(Path(config.store).stat().st_uid)
        if owner.pw_uid and known.gr_gid not in os.getgrouplist(owner.pw_name, owner.pw_gid):
            output_of([find_program("usermod") or "usermod", "--append", "--groups", group, owner.pw_name], fix)
            return True
    return False


def _write_wiring(undo: ExitStack, dovecot_config: Path | None, socket: str, group: str) -> Path:
    """Returns the file of settings that was written."""
    main = Settings(dovecot_config).path
    ours, folder = main.parent / _OUR_CONFIG, main.parent / "milterd"
    _write(undo, ours, "")  # What an earlier installation set is not the site's own.
    site = Settings(main)
    if str(folder) in re.sub(r"sieve_\w+_dir = .*", "", site.text):
        raise MilterdError(
            f"another of Dovecot's files names scripts in {folder}", "remove those lines, and run this again"
        )
    for name in SCRIPTS:
        _write(undo, folder / name, shipped(name))
    for name in PROGRAMS:
        _write(undo, site.program(name), program_text(name, socket), 0o755)
    _write(undo, ours, fitted_config(site, group))
    if SCRIPTS[0] not in Settings(main).text:
        _write(undo, main, f"{_text_of(main)}\n!include_try {ours}\n")
    for name in SCRIPTS:  # Unless it is given the file, sievec asks the running Dovecot, which has the old settings.
        output_of([*command("sievec", main), str(folder / name)], "nothing was changed")
        (folder / name).with_suffix(".svbin").chmod(0o644)
    return ours


def install(config: Config, config_file: Path | None, dovecot_config: Path | None) -> list[str]:
    """Do the whole wiring, or renew it. Returns what was done, and what is left to do."""
    if os.geteuid():
        raise MilterdError("wiring Dovecot changes its settings", "run this as root")
    command("doveconf", dovecot_config)
    if not (find_program("sievec") and find_program("spamc")):
        raise MilterdError("Dovecot's Sieve plugin and spamc are needed", "run `apt-get install dovecot-sieve spamc`")
    with ExitStack() as undo:
        wired = _with_spamd(undo, config, config_file)
        socket, group = parse_socket(wired.spamd.socket or ""), wired.spamd.group or GROUP
        if not isinstance(socket, str):
            raise MilterdError("spamd.socket is a TCP socket, which takes no reports", f"set it to unix:{SOCKET}")
        written = _write_wiring(undo, dovecot_config, str(Path(socket).absolute()), group)
        needs_restart = _join_group(config, group) or wired.spamd != config.spamd
        if Path(config.store).is_dir():
            with as_owner(config.store):
                write_file(Store(config.store).dovecot, b"")
        undo.pop_all()
    done = [f"Wrote {written}, and the scripts that it names."]
    if needs_restart and config_file == DEFAULT_PATH and Path("/run/systemd/system").is_dir():
        output_of(["systemctl", "try-restart", "milterd.service"], "see `journalctl -u milterd`")
        done.append(f"Restarted milterd, which takes the reports at {socket}.")
    elif needs_restart:
        done.append(f"Restart milterd, so that it takes the reports at {socket}.")
    try:
        output_of([*command("doveadm", dovecot_config), "reload"], "")
    except MilterdError:
        return [*done, "Start or restart Dovecot."]
    return [*done, "Reloaded Dovecot. A user's moves are reported from their next login."]
