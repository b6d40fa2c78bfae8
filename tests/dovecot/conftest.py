"""One milterd and one Dovecot that is wired to it, for each file's tests."""

import grp
import shutil

import pytest

from tests.rigs.dovecot import ReportingDovecot
from tests.rigs.machine import need_root
from tests.spamd.site import SpamdSite


@pytest.fixture(scope="module")
def settings():
    return {}


@pytest.fixture(scope="module")
def site(trained_original, tmp_path_factory, settings):
    need_root("Dovecot")
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("dovecot") / "store", symlinks=True)
    # A group that the mail user is not in, so that only mail_access_groups can let it reach the socket.
    with SpamdSite(store, settings, gid=grp.getgrnam("mail").gr_gid) as site:
        yield site


@pytest.fixture(scope="module")
def dovecot(site):
    with ReportingDovecot(site) as dovecot:
        yield dovecot
