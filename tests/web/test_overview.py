"""The overview, in a real browser."""

import json
import time
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.config_file import load_config
from milterd.decisions import history
from milterd.decisions.records import RANDOM_BITS, Outcome, Record, new_reference
from milterd.quarantine.reviewers import Reviewer
from milterd.web import logins
from milterd.web.charts import bar_chart
from tests.quarantine.support import decide, put
from tests.rigs.daemon import Milterd, run_milterd
from tests.rigs.mta import RECIPIENT
from tests.web.support import PASSWORD, PHONE


def record(site, *verdicts, at=None, **fields):
    start = int((at or time.time()) * 1000) << RANDOM_BITS
    history.add_records(
        site,
        [
            Record(f"{start + number:016x}", "", "", "", "", [], "", "", action, "", score, "", 0, **fields)
            for number, (action, score) in enumerate(verdicts)
        ],
    )


def held(site, actions):
    """Hold a message for some of its recipients, and record the decision."""
    held_for = [to for to, action in actions.items() if action == "hold"]
    reference = put(site, to=held_for) if held_for else new_reference()
    outcomes = [Outcome(action, "", 9.0) for action in actions.values()]
    made = Record(
        reference, "", "", "", "", list(actions), "", "", outcomes[0].action, "", 9.0, "", 0, outcomes=outcomes
    )
    history.add_records(site, [made])
    return reference


def numbers(browser, chart):
    browser.one(f"{chart} summary").click()
    return dict(zip(browser.texts(f"{chart} dt"), browser.texts(f"{chart} dd"), strict=True))


@pytest.mark.parametrize("days", [1, 30])
def test_decisions_and_corrections_are_counted_with_their_numbers_on_a_phone(site, browser, url, days):
    record(site, *[("pass", 0.4)] * 3, ("hold", 50.0), ("skip", None), ("skip", None), ("unscanned", None))
    for choice in ("release", "confirm", "confirm"):
        decide(site, choice, held(site, {RECIPIENT: "hold"}))
    browser.resize(*PHONE)

    browser.visit(f"{url}/overview?days={days}")

    assert [*numbers(browser, "#volumes").values()] == ["3 passed, 4 held, 2 outgoing or internal, 1 scan failed"]
    assert numbers(browser, "#scores") == {"0": "3 passed", "9": "3 held", "25+": "1 held"}
    assert [*numbers(browser, "#corrections").values()] == ["1 as ham"]
    assert "1 message could not be scanned" in browser.one("#failed").text
    assert "57.1% of scanned mail" in browser.one(".tiles").text
    assert all(browser.texts("#generations td")) and browser.fits_width()


def test_a_limited_login_sees_the_reports_figures_for_its_own_mail(site, browser, url):
    ann, bob, other = "ann@a.example", "bob@b.example", "cy@other.example"
    held(site, {ann: "pass", bob: "pass"})
    decide(site, "release", held(site, {ann: "pass", bob: "hold"}))
    decide(site, "confirm", held(site, {ann: "hold"}))
    decide(site, "release", held(site, {other: "hold"}), reviewer=Reviewer.admin(ann))
    logins.set_password(site, "limited", PASSWORD, [ann, "@b.example"])
    browser.delete_all_cookies()
    browser.log_in(f"{url}/login", name="limited")
    browser.resize(320, 640)

    browser.visit(f"{url}/overview")

    assert browser.texts("#volumes .legend li") == ["passed 1", "held 2"]
    assert browser.texts("#corrections .legend li") == ["as ham 1"]
    assert browser.texts("#mistakes dd") == ["0 of 1 (0.00%)", "1 of 2 (50.00%)"]
    assert "Mail is not being filtered" in browser.one("#fault").text and browser.fits_width()
    printed = run_milterd("report", "--json", "--store", site.store.path, "--for", ann, "--for", "@b.example").stdout
    assert json.loads(printed)["actions"] == {"pass": 1, "hold": 2}
    assert json.loads(printed)["flagged_good_mail"] == {"messages": 1, "of": 2, "rate": 0.5}


def test_nothing_is_called_tagged_in_shadow_mode(site, browser, url):
    record(site, ("tag", 9.0), other_filter=False)

    browser.visit(f"{url}/overview")

    assert browser.texts("#volumes .legend li") == ["spam in shadow mode 1"]
    assert "tagged" not in browser.page_source


@pytest.mark.parametrize("zone", ["NPT-5:45", "NST3:30"])
def test_mail_is_drawn_on_its_local_day(site, browser, url, monkeypatch, zone):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            day = date.today() - timedelta(1)
            midnight = datetime.combine(day, datetime.min.time()).timestamp()
            record(site, ("pass", 0.0), at=midnight - 60)
            record(site, ("tag", 6.0), at=midnight + 60)
            browser.visit(f"{url}/overview?days=7")
    finally:
        time.tzset()

    assert numbers(browser, "#volumes") == {f"{day - timedelta(1):%b %-d}": "1 passed", f"{day:%b %-d}": "1 tagged"}


def test_the_headline_says_whether_mail_is_being_filtered(site, browser, url):
    browser.visit(f"{url}/overview")
    assert browser.texts("#state") == ["Stopped"] and "Ready" not in browser.page_source

    with Milterd(site.store.path) as daemon:
        site.config = load_config(daemon.config_path)
        browser.visit(f"{url}/overview")
        assert browser.texts("#state") == ["Filtering"]

        next(site.store.generations.glob("*/weight.npy")).write_bytes(b"")
        browser.visit(f"{url}/overview")
        assert browser.texts("#state") == ["Not ready"] and browser.texts(".notice.bad")


@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 9)), min_size=1, max_size=30), st.booleans())
def test_bars_stay_inside_their_chart(counts, logarithmic):
    chart = bar_chart([("", {"a": first, "b": second}) for first, second in counts], ["a", "b"], logarithmic)

    blocks = [block for bar in chart.bars for block in bar.blocks]
    assert all(0 <= block.top <= block.top + block.height <= 100.001 for block in blocks)
    assert chart.totals == {"a": sum(pair[0] for pair in counts), "b": sum(pair[1] for pair in counts)}
