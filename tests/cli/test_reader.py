import os
import signal
import time

import pytest

from milterd.cli.reader import Reader
from milterd.errors import MilterdError
from milterd.mailboxes.sources import Source

SOURCES = [Source(str(number)) for number in range(5000)]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_results_come_in_order():
    results = Reader().each("Reading", SOURCES, lambda source: source.name, int)
    assert list(results) == list(enumerate(range(5000)))


def test_a_killed_process_is_an_error_and_not_a_hang():
    parent = os.getpid()

    def step(source):
        if source.name == "100" and os.getpid() != parent:
            signal.raise_signal(signal.SIGKILL)

    with pytest.raises(MilterdError, match="a reading process was killed"):
        list(Reader().each("Reading", SOURCES, step))


def test_reading_waits_for_a_slow_consumer(tmp_path):
    results = Reader().each("Reading", SOURCES, lambda source: (tmp_path / source.name).touch())
    next(results)
    time.sleep(0.5)

    assert len(list(tmp_path.iterdir())) < 1000
    results.close()


def test_no_exception_from_one_message_stops_the_rest(capsys):
    reader = Reader()
    results = reader.each("Reading", SOURCES[:3], lambda source: 2 // (int(source.name) - 1))
    assert (list(results), reader.failures) == ([(0, -2), (2, 2)], 1)
    assert "1 could not be read (ZeroDivisionError" in capsys.readouterr().err
