from milterd.filtering import model_source
from milterd.filtering.counters import Counters
from milterd.filtering.model_source import ModelSource
from milterd.storage.layout import Store
from tests.rigs.machine import wait_until


def test_a_load_that_failed_is_tried_again_although_the_files_have_not_changed(trained_store, monkeypatch):
    def lack_memory(_folder):
        raise MemoryError

    counters = Counters()
    monkeypatch.setattr(model_source, "_RETRY_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(model_source, "load_generation", lack_memory)
        source = ModelSource(Store(trained_store), counters)
    assert source.generation is None

    source.follow()

    wait_until(lambda: source.generation)
    assert counters.totals()["reload_failures"] == 1
