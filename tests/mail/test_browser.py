from tests.mail.pages import compare
from tests.web.support import chromium


def test_we_see_what_chromium_shows_on_generated_pages():
    with chromium() as browser:
        counts, faults = compare(browser, range(300))

    assert faults == []
    # Calling everything doubtful would make no fault either.
    assert counts["shown", "shown"] > 4 * counts["shown", "doubtful"] > 0
    assert counts["hidden", "hidden"] > counts["hidden", "doubtful"] > 0
