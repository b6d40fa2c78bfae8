"""Check milterd's own side: the settings file, the store and its permissions, the database and the model."""

import os
import pwd
import re
import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from milterd.config import Config
from milterd.config_file import DEFAULT_PATH
from milterd.doctor.access import describe_access, find_user, group_name, obstacle
from milterd.doctor.findings import Finding, failure, ok, or_else, warning
from milterd.mail.addresses import canonical
from milterd.models.generations import load_current
from milterd.models.manifests import starter_manifest
from milterd.models.registry import Learning, unknown_model_error
from milterd.senders.own_domains import has_taken_mail
from milterd.status import site_status
from milterd.status.filtering import disk_notes
from milterd.storage import SCHEMA_VERSION
from milterd.storage.layout import Store
from milterd.storage.presence import has_earlier_settings, runs_earlier_daemon
from milterd.storage.site import Site

SERVICE_USER = "milterd"


def service_user(store: Store) -> pwd.struct_passwd | None:
    """The units run as `milterd` on the default store. Any other store is taken to be its owner's."""
    if store.path == Path(Config().store) and (user := find_user(SERVICE_USER)):
        return user
    with suppress(OSError):
        return find_user(store.path.stat().st_uid)
    return None


def check_config_file(config: Config, path: Path | None) -> Iterator[Finding]:
    """The settings have been read by now, so it only remains to see that the daemon can have them."""
    if path is None:
        yield ok("config", "using the default settings")
        return
    user, quoted = service_user(Store(config.store)), shlex.quote(str(path))
    group = group_name(user.pw_gid) if user else SERVICE_USER
    private = f"chgrp {group} {quoted} && chmod 640 {quoted}"
    recipients = (*config.policy.recipients, *config.policy.exempt_recipients, *config.policy.spam_traps)
    bare_domain = next((name for name in recipients if has_taken_mail(Store(config.store), canonical(name))), None)
    if user and (blocked := obstacle(user, path, os.R_OK)):
        fix = private if blocked == path.resolve() else f"chmod o+x {shlex.quote(str(blocked))}"
        yield failure("config", f"the user {user.pw_name} cannot read the settings: {describe_access(blocked)}", fix)
    elif re.search(r"://[^/@]*:[^/@]+@|password=", config.database or "") and path.stat().st_mode & os.R_OK:
        yield warning("config", f"every user can read the database password in {path}", private)
    elif bare_domain:
        yield failure("config", f"{bare_domain} is taken for a user's name", f'for the domain, write "@{bare_domain}"')
    elif path == DEFAULT_PATH and has_earlier_settings(Store(config.store), path):
        yield warning("config", f"{path} has changed since the daemon read it", "systemctl reload milterd")
    else:
        yield ok("config", f"{path} is valid")


def _first_unusable(store: Store, user: pwd.struct_passwd) -> Path | None:
    """Outside programs write into incoming/, and a file system's root has lost+found."""
    if blocked := obstacle(user, store.path, os.R_OK | os.W_OK | os.X_OK):
        return blocked
    for folder, subfolders, files in os.walk(store.path):
        subfolders[:] = [name for name in subfolders if name != "lost+found"]
        for name in [] if Path(folder) == store.incoming else subfolders + files:
            path = Path(folder, name)
            with suppress(FileNotFoundError):  # The daemon is at work in here.
                if not path.is_symlink() and path.stat().st_uid != user.pw_uid != 0:
                    return path
    return None


def _store_problems(store: Store) -> Iterator[Finding]:
    user, quoted = service_user(store), shlex.quote(str(store.path))
    if user and (blocked := _first_unusable(store, user)):
        fix = f"chown -R {user.pw_name}: {quoted} && chmod -R u+rwX {quoted}"
        if not blocked.resolve().is_relative_to(store.path.resolve()):
            fix = f"chmod o+x {shlex.quote(str(blocked))}"
        yield failure("store", f"the user {user.pw_name} cannot use {describe_access(blocked)}", fix)
    if store.path.stat().st_mode & (os.R_OK | os.W_OK):
        yield warning("store", f"{describe_access(store.path)} is open to every user", f"chmod o-rwx {quoted}")
    for note in disk_notes(store):
        yield failure("store", note.cause, note.fix)


def check_store(store: Store) -> Iterator[Finding]:
    yield from or_else(_store_problems(store.require()), ok("store", describe_access(store.path)))


def check_model(store: Store) -> Iterator[Finding]:
    manifest = load_current(store).manifest
    serving = manifest if manifest.ready else starter_manifest()
    yield ok("model", f"{serving.id}, with {serving.spam:,} spam and {serving.ham:,} ham of this site")


def check_database(config: Config) -> Iterator[Finding]:
    """Opening a Database makes whatever is missing, and using it migrates the schema, so each is looked at first."""
    store = Store(config.store)
    start = "start the daemon, or run `milterd train`"
    if runs_earlier_daemon(store):
        yield failure("database", "the running daemon is of another version", "systemctl restart milterd")
        return
    lost = unknown_model_error(config, Learning())
    if lost and not (config.database or store.database.exists()):
        raise lost
    expected = [*store.folders, *([] if config.database else [store.database])]
    if missing := next((path for path in expected if not path.exists()), None):
        yield warning("database", f"not checked, as there is no {missing} yet", start)
        return
    with closing(Site(config)) as site:
        schema = site.database.stored_schema()
        if lost and not schema:
            raise lost
        if (schema or "") < SCHEMA_VERSION:
            yield warning("database", f"{site.database.name} is empty, or from an older milterd", start)
            return
        status = site_status(site, verify=True)
    if not status.database_error:
        yield ok("database", f"{status.database} has {status.samples.spam:,} spam and {status.samples.ham:,} ham")
    for note in status.notes:
        if note.state == "database fault":
            yield failure("database", note.cause, note.fix)
        # The checks of the model and of the milter report those two states in their own words.
        elif status.ready and note.state != "stopped":
            yield (failure if note.is_fault else warning)("status", note.cause, note.fix)
