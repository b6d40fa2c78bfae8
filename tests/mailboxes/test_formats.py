"""Mailboxes as Dovecot, Thunderbird, Apple Mail and Google write them."""

import bz2
import gzip
import lzma
import tarfile

import cramjam
import pytest

from milterd.errors import MilterdError
from milterd.mail.message import read_outline
from milterd.mailboxes.folders import find_messages
from milterd.mailboxes.labelled import LeftOut, find_at, find_labelled
from milterd.mailboxes.names import role_by_name
from tests.made_up import CASES, case, read_message

HAM = case("00-base-ham").read_bytes()


@pytest.fixture(scope="module")
def mailboxes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mailboxes")
    with tarfile.open(CASES / "mailboxes.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
        for member in filter(tarfile.TarInfo.isdir, archive):
            (folder / member.name).mkdir(parents=True, exist_ok=True)
    return folder / "mailboxes"


def as_ham(path):
    left_out = LeftOut()
    return [read_outline(source.outline()) for source in find_at([str(path)], False, left_out)], left_out


@pytest.mark.parametrize(
    ("name", "ham", "others"), [("localised-maildir", 3, 5), ("takeout", 3, 3), ("thunderbird", 3, 2)]
)
def test_only_the_good_mail_is_ham_and_the_rest_is_named(mailboxes, name, ham, others):
    messages, left_out = as_ham(mailboxes / name)
    assert [message.subject[:9] for message in messages] == ["rota week"] * ham
    assert left_out.total() == others


def test_one_takeout_file_gives_both_classes(mailboxes):
    (path,) = map(str, (mailboxes / "takeout").iterdir())
    found = find_labelled([path], [path], None, LeftOut())
    assert {(spam, read_outline(source.outline()).subject[:4]) for spam, source in found} == {
        (True, "free"),
        (False, "rota"),
    }


@pytest.mark.parametrize("name", ["apple.emlx", "compressed-maildir"])
def test_a_wrapped_message_reads_as_its_plain_form(mailboxes, name):
    assert as_ham(mailboxes / name)[0][0] == read_message((mailboxes / "apple-control.eml").read_bytes())


def test_an_sdbox_reads_as_a_maildir_does(mailboxes):
    assert as_ham(mailboxes / "sdbox")[0] == as_ham(mailboxes / "localised-maildir")[0]


@pytest.mark.parametrize("name", ["mdbox", "mdbox/storage/m.1", "encrypted-maildir"])
def test_what_only_dovecot_can_read_is_refused_once_with_the_remedy(mailboxes, name):
    (source,) = find_messages(str(mailboxes / name))
    with pytest.raises(MilterdError, match=rf"{name}.*(mdbox|encrypted).*train --dovecot"):
        source.outline()


def only_message(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    (source,) = find_messages(str(tmp_path / "file"))
    return read_outline(source.outline())


PACKERS = [gzip.compress, bz2.compress, lzma.compress, lambda raw: bytes(cramjam.zstd.compress(raw))]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_compressed_message_is_read_and_a_damaged_one_is_refused(tmp_path, pack):
    assert only_message(tmp_path, pack(HAM)) == read_message(HAM)
    with pytest.raises(MilterdError, match="damaged"):
        only_message(tmp_path, pack(HAM)[:-20])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_padding_after_a_compressed_message_is_passed_over(tmp_path, pack):
    assert only_message(tmp_path, pack(HAM[:100]) + pack(HAM[100:]) + bytes(512)) == read_message(HAM)


@pytest.mark.parametrize("pack", PACKERS)
def test_unpacking_is_bounded(tmp_path, monkeypatch, pack):
    monkeypatch.setattr("milterd.mailboxes.formats.MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(MilterdError, match="holds more than"):
        only_message(tmp_path, pack(HAM + b"x" * (2 << 20)))


@pytest.mark.parametrize("fields", [b"", b"uid: 7\nflags: \\Seen\n"])
def test_the_output_of_doveadm_fetch_is_one_message_or_is_refused(tmp_path, fields):
    fetched = fields + b"text:\n" + HAM + b"\n\f\n"
    assert only_message(tmp_path, fetched) == read_message(HAM)
    with pytest.raises(MilterdError, match=r"several messages.*--dovecot"):
        only_message(tmp_path, fetched * 3)


def test_scripts_and_logs_among_mailboxes_are_no_samples(tmp_path):
    files = {"Maildir/cur/1.a": HAM, "sieve/rules": b'require "fileinto";\n', "log": b"sieve: info: started\n"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert as_ham(tmp_path)[0] == [read_message(HAM)]


def test_a_folder_of_plain_texts_is_a_corpus(tmp_path):
    (tmp_path / "one.txt").write_text("good words\n")
    assert [message.text for message in as_ham(tmp_path)[0]] == ["good words"]


@pytest.mark.parametrize(
    ("name", "role"),
    [("COURRIER INDE\u0301SIRABLE", "junk"), ("Koš", "trash"), ("Spam 2025", "doubtful"), ("Junkers", "other")],
)
def test_a_name_gives_its_role_in_any_case_and_form(name, role):
    assert role_by_name(name) == role
