"""Run every check, in the order in which their failures are best mended."""

from collections.abc import Iterator
from pathlib import Path

from milterd.config import Config
from milterd.doctor.dovecot import check_dovecot
from milterd.doctor.findings import Finding, guarded, warning
from milterd.doctor.live import check_milter, check_release_listener
from milterd.doctor.postconf import Postfix
from milterd.doctor.postfix import check_postfix
from milterd.doctor.previous_filter import check_previous_filter
from milterd.doctor.release import check_digest, check_postfix_release
from milterd.doctor.senders import check_resolver
from milterd.doctor.sendmail import DEFAULT_CF, Sendmail, check_sendmail
from milterd.doctor.site import check_config_file, check_database, check_model, check_store
from milterd.senders.own_domains import seems_outside
from milterd.storage.layout import Store
from milterd.system.owner import as_owner
from milterd.system.processes import find_program


def _check_mail_server(config: Config, postfix_folder: Path | None, sendmail_cf: Path | None) -> Iterator[Finding]:
    """The two packages conflict, so beside Postfix a sendmail.cf is a leftover."""
    if postfix_folder or (not sendmail_cf and find_program("postconf")):
        postfix = Postfix(config, postfix_folder)
        listeners, digest_ends = postfix.listeners, postfix.digest_ends
        yield from check_postfix(config, postfix)
        yield from check_postfix_release(config, postfix)
    elif sendmail_cf or DEFAULT_CF.exists():
        sendmail = Sendmail(config, sendmail_cf or DEFAULT_CF)
        listeners, digest_ends = sendmail.listeners, {}
        yield from check_sendmail(config, sendmail)
    else:
        listeners, digest_ends = [], {}
        yield warning("mail server", "found neither Postfix nor Sendmail", "use --postfix-config or --sendmail-cf")
    yield from check_previous_filter(config.policy, listeners)
    outside = [to for to in config.quarantine.digest_to if seems_outside(Store(config.store), to)]
    yield from check_digest(config, digest_ends, outside)


def _check_contents(config: Config) -> Iterator[Finding]:
    """Look inside the store with its owner's rights, which are the daemon's too."""
    with as_owner(config.store):
        findings = [*guarded("model", check_model(Store(config.store))), *guarded("database", check_database(config))]
        findings += guarded("dns", check_resolver(config))
    yield from findings


def examine(
    config: Config, config_file: Path | None, postfix: Path | None, sendmail: Path | None, dovecot: Path | None
) -> Iterator[Finding]:
    yield from guarded("config", check_config_file(config, config_file))
    store_findings = list(guarded("store", check_store(Store(config.store))))
    yield from store_findings
    if all(finding.level != "failure" for finding in store_findings):
        yield from guarded("store", _check_contents(config))
    yield from check_milter(config)
    yield from check_release_listener(config)
    yield from guarded("sendmail" if sendmail else "postfix", _check_mail_server(config, postfix, sendmail))
    yield from guarded("dovecot", check_dovecot(config, dovecot))
