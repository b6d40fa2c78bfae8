import pytest

from tests.quarantine.support import entry_of, open_site, put


@pytest.mark.parametrize(
    ("reply_to", "shown"),
    [
        ("Jo <JO@shop.example>", ()),
        ("", ()),
        ('"Desk, Help" <desk@crook.example>, jo@shop.example', ("desk@crook.example",)),
        ("desk@crook.example; <jo@shop.example>", ("desk@crook.example",)),
        ("jo@shop.example\nreply-to: desk@crook.example", ("desk@crook.example",)),
        ('jo@shop.example "desk@crook.example', ("(unreadable)", "desk@crook.example")),
    ],
)
def test_no_spelling_hides_where_replies_go(tmp_path, reply_to, shown):
    site = open_site(tmp_path)
    held_id = put(site, f"From: jo@shop.example\nReply-To: {reply_to}\n\nHello\n".encode())
    assert entry_of(site, held_id).summary.reply_to == shown
