import pytest

from milterd.config import PolicyConfig
from milterd.decisions.records import Outcome
from milterd.filtering.edits import MAX_REMOVALS, edits_for, our_headers
from milterd.filtering.policy import Scan
from milterd.mail.headers import header_text
from milterd.mail.parts import Outline


def edits(outcome, headers=()):
    config = PolicyConfig(tag_subject=True)
    ours = our_headers(config, outcome, Scan(outcome.score), "ref")
    return edits_for(config, ours, Outline(headers, [], []), keeps_others=False)


@pytest.mark.parametrize(
    ("outcome", "flag", "status", "stars"),
    [
        (Outcome("pass", "", 4.9), None, "No, score=4.9 required=5.0", 4),
        (Outcome("tag", "", 5.0), "YES", "Yes, score=5.0 required=5.0", 5),
        (Outcome("pass", "", 7.0, 10.0), None, "No, score=7.0 required=10.0", 7),
    ],
)
def test_flag_status_and_stars_agree(outcome, flag, status, stars):
    added = edits(outcome).add
    assert (added.get("X-Spam-Flag"), added["X-Spam-Status"], added["X-Spam-Level"]) == (flag, status, "*" * stars)


def test_a_flood_of_verdict_headers_does_not_shield_a_forgery_of_ours():
    flood = [(f"X-Spam-{number}", b"") for number in range(5000)] + [("X-Spam-Level", b"")] * 5000
    made = edits(Outcome("tag", "", 9.0), [*flood, ("X-Spam-Status", b" No")])

    assert len(made.remove) == MAX_REMOVALS
    assert ("x-spam-status", 1) in made.remove
    assert made.leaves_verdicts


@pytest.mark.parametrize(
    ("subject", "tagged"),
    [
        (b" =?utf-8?Q?caf=C3=A9?=", "***SPAM*** café"),
        (b" caf\xe9 cr\xe8me et th\xe9", "***SPAM*** café crème et thé"),
        (b" ***SPAM*** again", None),
    ],
)
def test_a_tagged_subject_still_decodes_and_has_one_tag(subject, tagged):
    written = edits(Outcome("tag", "", 6.0), [("Subject", subject)]).subject
    assert (written and header_text(written.encode())) == tagged
