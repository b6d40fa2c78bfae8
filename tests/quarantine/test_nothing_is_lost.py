"""Whatever happens to the daemon or its disk, each accepted message is in a mailbox or in the quarantine."""

import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

import pytest

from milterd.errors import MilterdError
from milterd.quarantine import queries
from tests import made_up
from tests.quarantine.support import decide, entry_of, held_by, holding, listed, open_site, postfix_site, put
from tests.rigs.daemon import Milterd
from tests.rigs.machine import Unavailable, need_program, need_root, output_of, public_directory

MESSAGES = 1000
KILLS = 20
SENDERS = 4


def message(number):
    return made_up.message(number % 4 != 0, 100_000 + number)


def send_until_accepted(postfix, number):
    postfix.wait_until(lambda: postfix.send(message(number)).code == 250, f"message {number} to be accepted")


def numbers_of(copies):
    """Only a copy that ends with the whole body counts."""
    found = {int(re.search(rb"made-up-(\d+)", copy)[1]) - 100_000: copy.replace(b"\r\n", b"\n") for copy in copies}
    return {number for number, copy in found.items() if copy.endswith(message(number).partition(b"\n\n")[2])}


def whereabouts(daemon, postfix):
    """The numbers of the messages that were delivered, and of those that are held."""
    postfix.wait_until(lambda: not postfix.queued(), "the queue to empty")
    site = open_site(daemon.store)
    held = [queries.read(site, entry_of(site, held_id))[1] for held_id in held_by(daemon)]
    site.close()
    return numbers_of(postfix.delivered()), numbers_of(held)


def test_killing_the_daemon_loses_no_mail(trained_store):
    chance, share = random.Random(5), MESSAGES // KILLS
    with postfix_site(trained_store) as (daemon, postfix), ThreadPoolExecutor(SENDERS) as pool:
        for first in range(0, MESSAGES, share):
            sending = [pool.submit(send_until_accepted, postfix, number) for number in range(first, first + share)]
            wait(sending[: chance.randrange(30, 42)])
            daemon.kill()  # The other senders are in mid-session.
            daemon.start()
            for sender in sending:
                sender.result()

        delivered, held = whereabouts(daemon, postfix)

    assert delivered | held == set(range(MESSAGES))
    assert len(held) >= 300


@pytest.fixture
def small_disk():
    need_root("Mounting a small disk")
    with public_directory() as folder:
        try:
            output_of("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder)
        except RuntimeError as error:
            raise Unavailable(f"cannot mount a tmpfs: {error}") from None
        yield folder
        output_of("umount", "--lazy", folder)


def test_a_full_disk_loses_no_mail(trained_original, small_disk):
    store, filler = shutil.copytree(trained_original, small_disk / "store", symlinks=True), small_disk / "filler"
    with postfix_site(store) as (daemon, postfix), ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(partial(send_until_accepted, postfix), range(50)))
        daemon.wait_until(lambda: held_by(daemon), "the first held mail to be in the database")
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
        list(pool.map(partial(send_until_accepted, postfix), range(50, MESSAGES)))
        daemon.wait_for_log("could not hold it: No space left on device")
        assert held_by(daemon)

        filler.unlink()
        delivered, held = whereabouts(daemon, postfix)

        assert delivered | held == set(range(MESSAGES))
        spam = [copy for copy in postfix.delivered() if b"@prize." in copy]
        assert held and spam and all(b"X-Spam-Flag: YES" in copy for copy in spam)
        assert daemon.send(message(MESSAGES + 1)).action == "discard"


@pytest.mark.parametrize("moment", ["before the release", "as the mail server accepts"])
def test_releasing_on_a_full_disk_delivers_once_and_says_so(small_disk, listener, moment):
    def fill():
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=64k"], capture_output=True)

    site = open_site(small_disk / "store", listener=listener)
    held_id = put(site)
    assert listed(site) == [held_id]
    if moment == "before the release":
        fill()
    else:
        listener.answer = lambda line, _: (line == "." and fill()) or "250 ok"

    claimed = 0
    for _ in range(4):
        with suppress(MilterdError):
            claimed += sum(len(result.changed) for result in decide(site, "release", held_id))
    assert len(listener.received) == claimed == (moment != "before the release")

    (small_disk / "filler").unlink()
    listener.answer = lambda *_: "250 ok"
    assert decide(site, "release", held_id)[0].ok
    assert (len(listener.received), listed(site)) == (1, [])


def test_deleting_makes_room_on_a_full_disk(small_disk):
    site = open_site(small_disk / "store")
    held_id = put(site, b"Subject: large\n\n" + b"word\n" * 100_000)
    assert listed(site) == [held_id]
    subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=64k"], capture_output=True)

    assert decide(site, "delete", held_id)[0].changed and listed(site) == []


def test_the_file_and_its_folder_are_synced_before_the_mta_is_told(trained_store, tmp_path):
    trace = tmp_path / "trace"
    strace = [need_program("strace", "strace"), "-fy", "--seccomp-bpf", "-o", trace, "-e", "trace=/sync|rename|write"]
    discard = r'"\\0\\0\\0\\1d"'
    with Milterd(trained_store, holding("127.0.0.1:10026"), wrapper=strace) as daemon:
        assert daemon.send(message(1)).action == "discard"
        daemon.wait_until(lambda: re.search(discard, trace.read_text()), "strace to show the answer")
        daemon.kill()

    before_answer = re.split(discard, trace.read_text())[0]
    assert re.findall(r"(write|fsync|rename)\w*\(.*?held/new(/?)", before_answer) == [
        ("write", "/"),
        ("fsync", "/"),
        ("rename", "/"),
        ("fsync", ""),
    ]
