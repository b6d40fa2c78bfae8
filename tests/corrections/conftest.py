from contextlib import closing

import pytest

from milterd.config import Config
from milterd.storage.site import Site
from tests.corrections.office import Office


@pytest.fixture
def office(tmp_path):
    with closing(Site(Config(store=str(tmp_path / "store")))) as site:
        yield Office(site)


@pytest.fixture
def either_office(site):
    """An office on each database in turn."""
    return Office(site)
