"""`milterd doctor`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from milterd.cli.common import config_option, json_option, say, say_json, store_option
from milterd.cli.inputs import dovecot_config_option
from milterd.config_file import find_config
from milterd.doctor.examine import examine
from milterd.doctor.findings import Finding, guarded
from milterd.system.sockets import parse_socket
from milterd.text import counted

_MARKS = {"ok": "ok", "warning": "WARN", "failure": "FAIL"}


@click.command()
@click.option("--socket", metavar="SPEC", help="The milter's socket, if `serve` was given one.")
@click.option(
    "--postfix-config",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder of main.cf [$MAIL_CONFIG, or /etc/postfix].",
)
@click.option("--sendmail-cf", type=click.Path(path_type=Path), metavar="FILE", help="[/etc/mail/sendmail.cf]")
@dovecot_config_option
@json_option
@config_option
@store_option
def doctor(
    socket: str | None,
    postfix_config: Path | None,
    sendmail_cf: Path | None,
    dovecot_config: Path | None,
    as_json: bool,
    config_path: Path | None,
    store_path: Path | None,
) -> None:
    """Check the set-up, and say how to mend it.

    It changes nothing. Run it as root. The exit status is 1 if a check fails; a warning does not count.
    """
    if postfix_config and sendmail_cf:
        raise click.UsageError("give --postfix-config or --sendmail-cf, not both")
    if socket:
        parse_socket(socket)

    def run_checks() -> Iterator[Finding]:
        config, config_file = find_config(config_path, store_path)
        config = replace(config, milter=replace(config.milter, socket=socket or config.milter.socket))
        yield from examine(config, config_file, postfix_config, sendmail_cf, dovecot_config)

    findings = list(guarded("config", run_checks()))
    levels = [finding.level for finding in findings]
    if as_json:
        say_json({"ok": "failure" not in levels, "findings": findings})
    else:
        for finding in findings:
            say(f"{_MARKS[finding.level]:6}{finding.check}: {finding.message}")
            if finding.fix:
                say(f"{'':6}fix: {finding.fix}")
        say(f"{counted(levels.count('failure'), 'failure')}, {counted(levels.count('warning'), 'warning')}.")
    sys.exit("failure" in levels)
