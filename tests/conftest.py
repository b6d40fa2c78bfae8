"""Fixtures that many tests share, and the rules for skipping."""

import os
import shutil

import pycares
import pytest
from hypothesis import HealthCheck, settings

from milterd.config import Config
from milterd.models import trainer
from milterd.storage.files import file_lock
from milterd.storage.site import Site
from tests import made_up, teaching
from tests.rigs import corpora
from tests.rigs.daemon import run_milterd
from tests.rigs.dns import nameless_resolver
from tests.rigs.machine import Unavailable
from tests.rigs.postgresql import PostgreSQL

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip a test whose program or corpus is missing. With MILTERD_NO_SKIPS set, every skip is a failure."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Unavailable):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(call.excinfo.value))
    if report.skipped and os.environ.get("MILTERD_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which is not allowed here: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_resolver():
    """Code that runs in the tests' own process gets a resolver that knows no names in place of the system's."""
    channel = pycares.Channel

    def on_loopback(servers, **options):
        return channel(servers=servers or [nameless_resolver()], **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pycares, "Channel", on_loopback)
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """once(name, fill) returns a folder that fill(folder) made once for the whole run, whichever process asks."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def folder(name, fill):
        with file_lock(base / f"{name}.lock"):
            if not (base / name).exists():
                partial = tmp_path_factory.mktemp(name)
                fill(partial)
                partial.rename(base / name)
        return base / name

    return folder


def _trained(once, name, write_index):
    def fill(folder):
        run_milterd("train", "--store", folder / "store", "--index", write_index(folder))

    return once(name, fill) / "store"


@pytest.fixture(scope="session")
def trained_original(once):
    """Not to be changed: take `trained_store` for that."""
    return _trained(once, "made-up", lambda folder: made_up.write_corpus(folder, spam=200, ham=1100))


@pytest.fixture
def trained_store(trained_original, tmp_path):
    """A store under which base spam is spam and base ham is not, with enough ham to hold and reject."""
    return shutil.copytree(trained_original, tmp_path / "store", symlinks=True)


@pytest.fixture(scope="session")
def corpus_original(once):
    train, _ = corpora.split(corpora.entries("spamassassin"), "holdout")
    return _trained(once, "holdout", lambda folder: corpora.write_index(folder / "index", train))


@pytest.fixture
def corpus_store(corpus_original, tmp_path):
    """A store trained on the training part of the SpamAssassin holdout split."""
    return shutil.copytree(corpus_original, tmp_path / "store", symlinks=True)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    """An empty site, on each database in turn."""
    url = request.getfixturevalue("postgresql").fresh_database() if request.param == "postgresql" else None
    site = Site(Config(store=str(tmp_path / "store"), database=url))
    yield site
    site.close()


@pytest.fixture
def small_site(site):
    """The same, with a model of 60 spams and 200 good messages."""
    teaching.fill(site, ham=200)
    trainer.train(site, None)
    return site
