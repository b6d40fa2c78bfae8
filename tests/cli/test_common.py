import time

import click
import pytest

from milterd.cli.common import parse_when
from tests.made_up import case
from tests.rigs.daemon import run_milterd


@pytest.mark.parametrize(("text", "age"), [("30m", 1800), (" 2 D", 172_800), ("1h30m", 5400)])
def test_an_age_counts_back_from_now(text, age):
    assert parse_when(None, None, text) == pytest.approx(time.time() - age, abs=30)


@pytest.mark.parametrize("text", ["1M", "2027", "", "soon", "1" * 5000 + "d", "1" * 5000 + "x"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(click.BadParameter, match="not a time"):
        parse_when(None, None, text)


def test_the_start_of_1970_is_not_taken_for_no_filter():
    assert parse_when(None, None, "1970-01-01T00:00Z")


def test_an_empty_store_option_does_not_name_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "it is empty" in run_milterd("learn", "--spam", "--store", "", case("04"), check=False).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [("--undo", "--reporter", "bob"), ("--forget", case("04"))])
def test_taking_labels_back_makes_no_store(tmp_path, arguments):
    assert "there is no store" in run_milterd("learn", *arguments, "--store", tmp_path / "typo", check=False).stderr
    assert not list(tmp_path.iterdir())


def test_letters_that_the_terminal_lacks_are_spelled_out(milterd, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert "\\u674e" in milterd("learn", "--undo", "--reporter", "李").stdout
