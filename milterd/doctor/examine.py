"""Run every check, in the order in which their failures are best mended."""

from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.dovecot import check_dovecot
from milterd.doctor.findings import Finding, guarded, warning
from milterd.doctor.live import check_milter, check_release_listener
from milterd.doctor.mail_server import MailServer, Postfix
from milterd.doctor.postconf import find_program, read_postfix
from milterd.doctor.postfix import check_postfix
from milterd.doctor.previous_filter import check_previous_filter
from milterd.doctor.release import check_postfix_release
from milterd.doctor.release_digest import check_digest
from milterd.doctor.senders import check_resolver
from milterd.doctor.sendmail import check_sendmail
from milterd.doctor.sendmail_cf import DEFAULT_CF, read_sendmail
from milterd.doctor.site import check_config_file, check_database, check_model, check_store
from milterd.storage.layout import Store
from milterd.system.owner import as_owner


def _read_mail_server(config: Config, postfix: Path | None, sendmail: Path | None) -> MailServer | None:
    """The two packages conflict, so beside Postfix a sendmail.cf is a leftover."""
    if postfix or (not sendmail and find_program("postconf")):
        return read_postfix(config, postfix)
    return read_sendmail(config, sendmail or DEFAULT_CF) if sendmail or DEFAULT_CF.exists() else None


def _check_mail_server(config: Config, postfix: Path | None, sendmail: Path | None) -> Iterator[Finding]:
    server = _read_mail_server(config, postfix, sendmail)
    if isinstance(server, Postfix):
        yield from check_postfix(config, server)
        yield from check_postfix_release(config, server)
    elif server:
        yield from check_sendmail(config, server)
    else:
        yield warning("mail server", "found neither Postfix nor Sendmail", "use --postfix-config or --sendmail-cf")
    yield from check_previous_filter(config.policy, server.listeners if server else [])
    yield from check_digest(config, server.digest_ends if isinstance(server, Postfix) else {})


def _check_contents(config: Config) -> Iterator[Finding]:
    """Look inside the store with its owner's rights, which are the daemon's too."""
    with as_owner(config.store):
        findings = [*guarded("model", check_model(Store(config.store))), *guarded("database", check_database(config))]
        findings += guarded("dns", check_resolver(config))
    yield from findings


def examine(
    config: Config, config_file: Path | None, postfix: Path | None, sendmail: Path | None, dovecot: Path | None
) -> Iterator[Finding]:
    store = Store(config.store)
    yield from guarded("config", check_config_file(config, config_file))
    store_findings = list(guarded("store", check_store(store)))
    yield from store_findings
    if all(finding.level != "failure" for finding in store_findings):
        yield from guarded("store", _check_contents(config))
    yield from check_milter(config)
    yield from check_release_listener(config)
    yield from guarded("sendmail" if sendmail else "postfix", _check_mail_server(config, postfix, sendmail))
    yield from guarded("dovecot", check_dovecot(config, dovecot))
