"""The running socket, with real spamc and Exim."""

import re
import shutil
import signal
import socket
import stat
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from milterd.corrections.correction import MAX_WAITING
from milterd.daemon.worker import QUIET_SECONDS
from milterd.samples.reports import Rank
from milterd.spamd import server
from milterd.spamd.protocol import Refusal
from milterd.storage.files import file_lock
from milterd.storage.layout import Store
from scripts.milter_client import Mail
from tests.made_up import CASES, GTUBE, case, compose
from tests.rigs import corpora
from tests.rigs.daemon import json_lines
from tests.rigs.exim import Exim
from tests.rigs.machine import NOBODY, need_root
from tests.rigs.mta import RECIPIENT, SENDER, wire_form
from tests.spamd.site import SpamdSite, read_reply, request

SPAM, HAM = case("00-base-spam").read_bytes(), case("00-base-ham").read_bytes()
EVERY_CASE = [path.read_bytes() for path in sorted(CASES.glob("*.eml"))]
LARGE_SPAM = SPAM + b"casino bonus jackpot\n" * 100_000


@pytest.fixture(scope="module")
def site(trained_original, tmp_path_factory):
    """Shared, so nothing may be learned on it."""
    store = shutil.copytree(trained_original, tmp_path_factory.mktemp("spamd") / "store", symlinks=True)
    with SpamdSite(store, workers=2) as site:
        yield site


def without_reference(raw):
    return re.sub(rb"ref=\w+", b"", raw)


def sorted_headers(headers):
    return sorted((name.lower(), re.sub(r"ref=\w+", "", value).strip()) for name, value in headers)


def headers_of(raw):
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in Mail.parse(raw).headers]


def header(raw, name):
    return dict(headers_of(raw)).get(name, "").strip()


def test_ping(site):
    result = site.spamc(b"", "-K")

    assert (result.returncode, result.stdout) == (0, b"SPAMD/1.5 0\n")


@pytest.mark.parametrize(("message", "status"), [(SPAM, 1), (HAM, 0), (GTUBE, 1)], ids=["spam", "ham", "gtube"])
def test_check_prints_the_milters_score_and_sets_the_exit_status(site, message, status):
    result = site.spamc(message, "-c")

    assert result.stdout.decode() == f"{site.send(message).header('X-Spam-Score')}/5.0\n"
    assert result.returncode == site.spamc(message, "-E").returncode == status


def test_reports_and_symbols_hold_nothing_from_the_message(site):
    report = rb"\d+\.\d/5\.0\nmilterd: probability=[\d.]+ model=[\da-f-]+ ref=[\da-f]+\n"

    assert re.fullmatch(report, site.spamc(HAM, "-R").stdout)
    assert re.fullmatch(report, site.spamc(SPAM, "-r").stdout)
    assert site.spamc(HAM, "-r").stdout == b""
    symbols = [site.spamc(message, "-y").stdout for message in (SPAM, HAM, GTUBE)]
    assert symbols == [b"MILTERD_SPAM", b"MILTERD_HAM", b"GTUBE,MILTERD_SPAM"]


@pytest.mark.parametrize("form", [bytes, wire_form], ids=["as saved", "CRLF"])
def test_process_and_headers_make_the_milters_edits_on_every_case(site, form):
    assert len(EVERY_CASE) > 15
    for raw in map(form, [*EVERY_CASE, LARGE_SPAM]):
        whole = site.spamc(raw, "-s", "9000000").stdout

        assert sorted_headers(headers_of(whole)) == sorted_headers(site.send(raw).headers)
        assert Mail.parse(whole).body == Mail.parse(raw).body
        assert without_reference(site.spamc(raw, "-s", "9000000", "--headers").stdout) == without_reference(whole)


@pytest.mark.parametrize("raw", [b"To: bob\nno field\nmore\n\nbody\n", b"To: bob\n\r\nfirst\n\nsecond\n"])
def test_headers_loses_no_text_where_spamc_sees_the_body_start_later(site, raw):
    result = site.spamc(raw, "--headers").stdout

    assert result.startswith(b"X-Spam-Status: No")
    assert result.endswith(raw)


def test_compression_and_an_mbox_separator_do_not_change_the_verdict(site):
    plain = site.ask(request("CHECK", SPAM))

    assert plain.startswith(b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; ")
    assert site.ask(request("CHECK", zlib.compress(SPAM), "Compress: zlib")) == plain
    assert site.ask(request("CHECK", b"From ann@example.net Mon Jan  4 09:00:00 2027\n" + SPAM)) == plain


def test_an_error_reaches_a_client_that_is_still_sending(site):
    reply = site.ask(b"CHECK SPAMC/1.5\r\nContent-length: 999999999999\r\n\r\n" + LARGE_SPAM)

    assert reply == b"SPAMD/1.0 65 EX_DATAERR: the message is over the limit of 256 MiB\r\n"
    site.wait_for_log("spamd: refused a request: the message is over")


def test_clients_beyond_the_limit_on_connections_wait_their_turn(site):
    raw = request("CHECK", SPAM)
    with ExitStack() as stack:
        connections = [stack.enter_context(site.dial()) for _ in range(3 * server.MAX_CONNECTIONS)]
        for connection in connections:
            connection.sendall(raw[:50])
        for connection in connections:
            connection.sendall(raw[50:])
            connection.shutdown(socket.SHUT_WR)

        assert set(map(read_reply, connections)) == {site.ask(raw)}


@pytest.mark.parametrize("limit", ["SILENCE_SECONDS", "TRANSFER_SECONDS"])
def test_a_stalled_or_dripping_request_times_out(monkeypatch, limit):
    monkeypatch.setattr(server, limit, 0.1)
    ours, theirs = socket.socketpair()

    def drip():
        while limit == "TRANSFER_SECONDS":
            theirs.send(b"x")
            time.sleep(0.01)

    with theirs, ThreadPoolExecutor() as pool, ours, pytest.raises(Refusal) as refusal:
        theirs.send(b"CHECK SPAMC/1.5\r\n\r\n")
        pool.submit(drip)
        server.receive(ours, len)

    assert refusal.value.reply().startswith(b"SPAMD/1.0 79 EX_TIMEOUT")


def test_a_request_under_way_is_answered_when_the_daemon_stops(tmp_path):
    raw = request("CHECK", GTUBE)
    with SpamdSite(tmp_path / "store") as site, site.dial() as connection:
        connection.sendall(raw[:-5])
        site.ask(request("PING"))  # Connections are taken in order, so the worker has the first.
        site.signal(signal.SIGTERM)
        site.wait_for_log("stopping")
        time.sleep(1.5 * QUIET_SECONDS)  # Longer than a worker with nothing in flight would stay.
        connection.sendall(raw[-5:])

        assert b"Spam: True ; 50.0 / 5.0" in read_reply(connection)


def test_a_report_under_way_is_kept_when_the_daemon_stops(tmp_path):
    raw = request("TELL", compose("ann@example.net", "told", "words"), "Message-class: spam", "Set: local", "User: ann")
    with SpamdSite(tmp_path / "store") as site, site.dial() as connection:
        connection.sendall(raw[:-5])
        site.ask(request("PING"))
        site.signal(signal.SIGTERM)
        site.wait_until(lambda: not Path(site.spamd).exists(), "the socket to go")
        connection.sendall(raw[-5:])

        assert b"DidSet: local" in read_reply(connection)
        assert site.labels() == {"told": (True, Rank.USER, "ann")}


def test_tell_labels_as_a_user_on_a_guarded_socket_only(tmp_path):
    message = compose("ann@example.net", "told", "some words")
    with SpamdSite(tmp_path / "store") as site:
        assert stat.S_IMODE(Path(site.spamd).stat().st_mode) == 0o660
        for label, expected in (("spam", True), ("ham", False)):
            assert site.spamc(message, "-L", label, "-u", "root").stdout == b"Message successfully un/learned\n"
            assert site.labels() == {"told": (expected, Rank.USER, "root")}
        assert site.spamc(wire_form(message), "-L", "forget", "-u", "root").returncode == 0
        assert site.labels() == {}

        assert site.spamc(GTUBE, "-L", "spam").returncode == 74
        assert site.ask(request("TELL", message, "Remove: local", "User: a\x1bb")).startswith(b"SPAMD/1.0 67 ")
        Path(site.spamd).chmod(0o666)
        assert site.spamc(message, "-L", "spam").returncode == 74
        site.wait_for_log("open to every user")
        assert site.labels() == {}

        Path(site.spamd).chmod(0o660)
        site.spamc(message, "-L", "spam", "-u", "ann")
        site.kill()
        site.start()
        assert site.labels() == {"told": (True, Rank.USER, "ann")}


def test_a_full_outbox_asks_the_client_to_try_again(tmp_path):
    store = Store(tmp_path / "store").create()
    with file_lock(store.outbox_lock("corrections")), SpamdSite(store.path) as site:
        for number in range(MAX_WAITING):
            (store.outbox / "corrections" / str(number)).touch()
        assert b"EX_TEMPFAIL" in site.ask(request("TELL", SPAM, "Message-class: spam", "Set: local"))


def test_tcp_scores_but_does_not_learn_and_policy_never_goes_beyond_tagging(trained_store):
    policy = {"reject_at": 5.0, "tag_subject": True}
    with SpamdSite(trained_store, {"policy": policy}, spamd_tcp=True) as site:
        assert site.ask(request("TELL", HAM, "Message-class: spam", "Set: local")).startswith(b"SPAMD/1.0 77 ")
        assert site.ask(request("SYMBOLS", b"ticket||", "User: ann (delivery)")).startswith(b"SPAMD/1.0 77 ")
        assert header(site.spamc(SPAM).stdout, "Subject") == f"***SPAM*** {header(SPAM, 'Subject')}"
        site.wait_for_log(r"spamd: tag \(spamd does not reject\)")
        assert site.labels() == {}

        site.write_config({"policy": policy | {"shadow": True}})
        site.signal(signal.SIGHUP)
        site.wait_until(lambda: site.spamc(SPAM, "-c").stdout == b"0.0/5.0\n", "shadow mode")
        ours, _, rest = site.spamc(SPAM).stdout.partition(b"\n")
        assert ours.startswith(b"X-Milterd: shadow spam score=")
        assert rest == SPAM


def test_exim_gets_the_milters_verdicts(corpus_store):
    need_root("Exim")
    _, held_out = corpora.split(corpora.entries("spamassassin"), "holdout")
    messages = [entry.read() for entry in held_out[::120]] + [GTUBE, LARGE_SPAM, case("12").read_bytes()]
    with SpamdSite(corpus_store, gid=NOBODY) as site, Exim(site.spamd) as exim:
        for number, raw in enumerate(messages):
            assert exim.send(raw, recipients=[f"{number}@example.test"]).code == 250
        exim.wait_for_mail(count=len(messages))
        for number, raw in enumerate(messages):
            (delivered,), milters = exim.delivered(f"{number}@example.test"), site.send(raw)

            assert header(delivered, "X-Exim-Score") == milters.header("X-Spam-Score")
            assert bool(header(delivered, "X-Exim-Spam")) == bool(milters.header("X-Spam-Flag"))
            assert header(delivered, "X-Exim-Report").startswith("milterd: probability=")
            assert site.spamc(raw, "-c", "-s", "9000000").stdout.decode() == f"{milters.header('X-Spam-Score')}/5.0\n"


def test_exim_gets_an_answer_when_there_is_no_training_or_no_disk(tmp_path):
    need_root("Exim")
    with SpamdSite(tmp_path / "store", gid=NOBODY) as site, Exim(site.spamd) as exim:
        exim.send(HAM)
        (delivered,) = exim.wait_for_mail()
        assert header(delivered, "X-Exim-Report").startswith("milterd: probability=")
        site.wait_for_log("spamd: pass")
        (record,) = json_lines(site.run("trace", RECIPIENT, "--json").stdout)
        assert (record["sender"], record["action"]) == (SENDER, "pass")

        shutil.rmtree(site.store / "held")
        (site.store / "held").touch()
        exim.send(LARGE_SPAM)
        delivered = exim.wait_for_mail(count=2)[1]
        assert header(delivered, "X-Exim-Score") == "0.0"
        assert header(delivered, "X-Exim-Report").startswith("milterd: not scanned")
        assert site.ask(request("PROCESS", LARGE_SPAM)).startswith(b"SPAMD/1.0 75 ")
