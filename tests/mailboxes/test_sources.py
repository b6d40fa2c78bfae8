import gzip

import pytest

from milterd.errors import MilterdError
from milterd.mail.identity import identity_of
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.mailboxes.folders import find_messages
from milterd.mailboxes.index import read_index
from tests.made_up import CASES, case

HAM = case("00-base-ham").read_bytes()


def write(path, content=HAM):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_an_mbox_gives_its_messages_with_their_from_lines_restored(tmp_path, line_end):
    mbox = write(tmp_path / "box", (CASES / "14-from-line.mbox").read_bytes().replace(b"\n", line_end))
    first, second = find_messages(str(mbox))

    assert first.read().replace(b"\r\n", b"\n").rstrip() == case("14").read_bytes().rstrip()
    assert identity_of(second.outline()) == identity_of(split_message(HAM))
    assert (second.name, second.received) == (f"{mbox}#2", 1799053200)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("content", [HAM, (CASES / "14-from-line.mbox").read_bytes()], ids=["message", "mbox"])
def test_a_brief_listing_gives_the_same_messages(tmp_path, content, line_end):
    path = str(write(tmp_path / "mail", content.replace(b"\n", line_end)))
    brief, full = ([(each.name, each.read()) for each in find_messages(path, brief)] for brief in (True, False))
    assert brief == full


def test_a_large_message_of_an_mbox_is_unquoted_throughout(tmp_path):
    mbox = write(tmp_path / "box", b"From \n>From \n" + HAM + b">From here\n" * 300_000)
    assert find_messages(str(mbox))[0].read() == HAM + b"From here\n" * 300_000


def test_an_unquoted_from_line_does_not_split_a_message(tmp_path):
    path = write(tmp_path / "one", b"From a@example.com Mon Jan  4 09:00:00 2027\n" + case("14").read_bytes())
    assert len(find_messages(str(path))) == 1


@pytest.mark.parametrize(
    "start", [b"\xef\xbb\xbf", b"\n\n", b"\xef\xbb\xbf\r\n", b"From a@b Mon Jan  4 09:00:00 2027\n"]
)
def test_what_an_editor_puts_first_changes_nothing(tmp_path, start):
    (source,) = find_messages(str(write(tmp_path / "one", start + HAM)))
    assert read_outline(source.outline()) == read_outline(split_message(HAM))


def test_a_maildir_gives_its_subfolders_but_not_its_bookkeeping(tmp_path):
    mail = ["cur/1700000002.a:2,S", "new/1700000001.b", ".Work/cur/1700000003.c", ".Junk/cur/1700000004.d"]
    for name in [*mail, "tmp/half", "dovecot-uidlist", "subscriptions", ".Work/maildirfolder", ".Work/dovecot.index"]:
        write(tmp_path / name)

    found = sorted(find_messages(str(tmp_path)), key=lambda source: source.received)

    assert [(source.name[-1], source.role == "junk") for source in found] == [
        ("b", False),
        ("S", False),
        ("c", False),
        ("d", True),
    ]


def test_a_large_file_is_read_in_chunks_to_the_same_outline(tmp_path):
    raw = b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: image/png\n\n%s\n--b\n\nlate\n" % (
        b"QUJD\n" * 600_000
    )
    (source,) = find_messages(str(write(tmp_path / "big", raw)))
    assert source.outline() == split_message(raw)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b"From a\n%s\n" % HAM * 2), "unpack it"),
        (HAM.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_that_is_no_message_is_named_with_the_cause(tmp_path, content, cause):
    (source,) = find_messages(str(write(tmp_path / "odd", content)))
    with pytest.raises(MilterdError, match=f"odd .*{cause}"):
        source.outline()


def test_an_index_is_read_as_people_save_it(tmp_path):
    write(tmp_path / "my mail/one")
    index = write(tmp_path / "index", f"\ufeffSPAM\tmy mail/one \r\n\r\n# note\r\n Ham {tmp_path}/my mail/one".encode())
    assert read_index(index) == [(True, f"{tmp_path}/my mail/one"), (False, f"{tmp_path}/my mail/one")]


def test_a_wrong_index_line_is_named(tmp_path):
    with pytest.raises(MilterdError, match="line 2: found 'junk two'; write 'spam PATH'"):
        read_index(write(tmp_path / "index", b"ham one\njunk two\n"))


def test_mail_that_is_marked_as_deleted_is_told_apart(tmp_path):
    marks = (b"X-Mozilla-Status: 0001", b"X-Mozilla-Status: 0009", b"X-Status: AD")
    write(tmp_path / "Inbox", b"".join(b"From \n%s\n%s\n" % (mark, HAM) for mark in marks))
    write(tmp_path / "cur/1.a:2,ST")
    write(tmp_path / "cur/2.T:2,S")
    assert [source.deleted for source in find_messages(str(tmp_path))] == [False, True, True, True, False]


def test_a_lone_deleted_message_counts_only_when_it_is_named(tmp_path):
    inbox = write(tmp_path / "Inbox", b"From \nX-Mozilla-Status: 0009\n" + HAM)
    assert [source.deleted for path in (tmp_path, inbox) for source in find_messages(str(path))] == [True, False]


def test_a_folder_of_mboxes_may_have_empty_ones_and_junk_with_any_line_ends(tmp_path):
    write(tmp_path / "Drafts", b"")
    write(tmp_path / "Junk", (b"From \n" + HAM).replace(b"\n", b"\r"))
    assert [(source.name[-4:], source.role == "junk") for source in find_messages(str(tmp_path))] == [("Junk", True)]


def test_linked_folders_are_followed_once(tmp_path):
    write(tmp_path / "elsewhere/one")
    write(tmp_path / "mail/Junk/two")
    links = {"mail/archive": "elsewhere", "mail/copy": "elsewhere", "mail/Alias": "mail/Junk", "elsewhere/up": "."}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)

    found = find_messages(str(tmp_path / "mail"))

    assert [source.name.partition("/mail/")[2] for source in found] == ["Junk/two", "archive/one"]


def test_a_message_of_an_mbox_is_found_by_the_name_that_it_was_given(tmp_path):
    mbox = write(tmp_path / "box", (CASES / "14-from-line.mbox").read_bytes())
    assert find_messages(f"{mbox}#2") == find_messages(str(mbox))[1:]
    assert "No such file" in find_messages(f"{mbox}#3")[0].problem


def test_a_folder_is_junk_if_any_link_to_it_says_so(tmp_path):
    for folder in ("elsewhere/2026", "mail/Unerwünscht", "mail/Work"):
        (tmp_path / folder).mkdir(parents=True)
        write(tmp_path / folder / "1.eml", b"Subject: hello\n\nhi")
    for name, target in (("Alias", "../elsewhere"), ("Junk", "../elsewhere"), ("Spam", "Unerwünscht")):
        (tmp_path / "mail" / name).symlink_to(target)
    assert [source.role for source in find_messages(str(tmp_path / "mail"))] == ["doubtful", "junk", "other"]
