import json

import pytest

from tests.made_up import CASES, case
from tests.rigs.daemon import json_lines, run_milterd


def active(milterd):
    return json.loads(milterd("status", "--json").stdout)["model"]


def scored(milterd):
    return json.loads(milterd("score", "--json", case("00-base-spam")).stdout)


def test_a_rollback_sticks_until_it_is_lifted(milterd):
    first = active(milterd)
    milterd("learn", "--spam", "--wait", case("04"))
    milterd("model", "rollback")

    assert "not in effect: rolled back" in milterd("learn", "--spam", "--wait", case("07")).stderr
    assert active(milterd) == first

    milterd("model", "resume")
    listed = json_lines(milterd("model", "list", "--json").stdout)
    assert [(line["samples"]["spam"], line["active"]) for line in listed] == [(60, False), (61, False), (62, True)]
    assert listed[0]["estimate"]["ham"] == 60


def test_a_damaged_model_shows_in_status_and_is_replaced_by_the_next_build(milterd, store):
    (store / "current/vector.npy").write_bytes(b"cut short")
    assert "vector.npy is truncated" in milterd("status").stdout

    milterd("learn", "--spam", "--wait", case("04"))

    assert scored(milterd)["spam"]


def test_a_copy_gives_the_same_scores_and_an_edited_one_is_the_editors(milterd, tmp_path):
    def scores(*store):
        lines = json_lines(
            (run_milterd if store else milterd)("score", "--json", *store, *sorted(CASES.glob("0*.eml"))).stdout
        )
        return [line | {"model": ""} for line in lines]

    elsewhere, files = ("--store", tmp_path / "elsewhere"), tmp_path / "files"
    milterd("model", "export", files)
    assert "(weighted)" in run_milterd("model", "import", files, *elsewhere).stdout
    assert scores(*elsewhere) == scores()

    (files / "prior.txt").write_text("0.25\n")
    assert "(textbook) is active, and only tags" in run_milterd("model", "import", files, *elsewhere).stdout
    assert scores(*elsewhere) != scores()


@pytest.fixture
def easy_money(tmp_path):
    """As Windows would save them."""
    files = {
        "vocabulary": "Easy money",
        "prob-spam": f"{1 / 3} {2 / 3}",
        "prob-ham": "0.2 2e-1",
        "prob-all": "0.25 0.375",
        "prior": "0.375",
    }
    for name, words in files.items():
        (tmp_path / f"{name}.txt").write_text("\r\n".join([*words.split(), "", ""]), "utf-8-sig")
    return tmp_path


def test_files_written_by_hand_make_a_ready_model_that_only_tags(easy_money):
    store = ("--store", easy_money / "store")
    run_milterd("model", "import", easy_money, *store)

    verdict = json.loads(run_milterd("score", "--json", *store, stdin=b"\neasy money").stdout)
    status = json.loads(run_milterd("status", "--json", *store).stdout)

    assert (verdict["spam"], verdict["probability"]) == (True, pytest.approx(10 / 13))
    assert run_milterd("score", *store, stdin=b"\neasy money").stdout.startswith("ham ")  # The daemon passes it.
    assert (status["ready"], status["can_enforce"]) == (True, False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("prob-ham.txt", "0.2\n", "has 1 numbers where 2 belong"),
        ("prob-ham.txt", "0.2\n0,2\n", "line 2: found '0,2'"),
        ("prob-spam.txt", "0.2\n0\n", "above 0"),
        ("vocabulary.txt", "easy\nEASY\n", "each word once"),
    ],
)
def test_wrong_files_are_refused_and_the_model_stays(milterd, easy_money, name, content, cause):
    before = active(milterd)
    (easy_money / name).write_text(content)
    result = milterd("model", "import", easy_money, check=False)
    assert result.returncode and name in result.stderr and cause in result.stderr
    assert active(milterd) == before
