"""Training and corrections: python -m benchmarks.training [languages|large|replay|tastes|sent] [CORPUS]

It needs the corpora, and the first three need root and Dovecot.
"""

import json
import os
import random
import sys
import time
import zlib
from itertools import cycle
from resource import RUSAGE_CHILDREN, getrusage

import numpy as np
from imapclient import imap_utf7

from benchmarks.measure import cost_of
from benchmarks.speed import report
from milterd.bayes.build import Example, TrainingSet
from milterd.bayes.metrics import auc_error
from milterd.bayes.scale import TAG_AT
from milterd.corrections import applying, regulars
from milterd.corrections.correction import Correction, Way, read_saved_marks
from milterd.decisions import history
from milterd.decisions.records import RANDOM_BITS, Record
from milterd.mail.authors import sole_author
from milterd.mail.message import Message
from milterd.mail.outline import split_message
from milterd.models import trainer
from milterd.samples import samples
from milterd.samples.reports import Report, Reporter, Sample
from milterd.senders.rule import sender_names
from tests.corrections.office import Office
from tests.made_up import read_message
from tests.rigs import corpora
from tests.rigs.daemon import run_milterd
from tests.rigs.dovecot import Dovecot
from tests.rigs.machine import NOBODY, public_directory
from tests.samples.support import Trainer
from tests.teaching import teach, verdicts

# For each language: the junk folder, the trash, a folder of good mail, and a junk folder that no list has.
FOLDERS = [
    ("Junk", "Trash", "Projects", "Rubbish mail"),
    ("Courrier indésirable", "Corbeille", "Dossiers", "Saletés"),
    ("Spamverdacht", "Gelöschte Elemente", "Vereine", "Müll"),
    ("Correo no deseado", "Papelera", "Trabajo", "Basurilla"),
    ("Nevyžádaná pošta", "Koš", "Práce", "Otravné"),
]
STEPS = 8
MONTH = 30 * 86400


class Server(Dovecot):
    """Mail is written straight into the Maildirs, and is a month old."""

    _delivered = 0

    def new_file(self, user, folder, seen=True):
        self._delivered += 1
        place = self.maildir(user, imap_utf7.encode(folder).decode())
        return place / f"{int(time.time()) - MONTH}.{self._delivered}:2,{'S' * seen}"

    def deliver(self, user, folder, raw, seen=True):
        path = self.new_file(user, folder, seen)
        path.write_bytes(raw)
        os.chown(path, NOBODY, NOBODY)
        os.utime(path, (time.time() - MONTH + self._delivered / 10,) * 2)
        return path


def mistakes(trainer, test):
    flagged = [verdict.score >= TAG_AT for verdict in verdicts(trainer.site, *(entry.read() for entry in test))]
    return [
        sum(flag for flag, entry in zip(flagged, test, strict=True) if entry.is_spam == spam) for spam in (True, False)
    ]


def trainers(folder, *names):
    for name in names:
        (folder / name).mkdir()
    return [Trainer(folder / name) for name in names]


def languages(labelled, folder):
    """20 users in five languages, a quarter of whom keep their junk under a name that no list has."""
    training, test = corpora.split(labelled, "holdout")
    users, chance = [f"user{number}" for number in range(20)], random.Random(1)
    ours, true_labels = trainers(folder, "ours", "true")
    with Server(users=users) as server:
        for entry in training:
            number, luck = chance.randrange(len(users)), chance.random()
            junk, trash, good, unlisted = FOLDERS[number % len(FOLDERS)]
            if entry.is_spam:
                place = "INBOX" if luck < 0.05 else trash if luck < 0.1 else unlisted if number % 4 == 0 else junk
            else:
                place = trash if luck < 0.05 else good if luck < 0.4 else "INBOX"
            server.deliver(users[number], place, read_without_from(entry), seen=not entry.is_spam)
        print(ours.dovecot(server).stderr)
    true_labels.run("--index", corpora.write_index(folder / "index", training))
    (caught, flagged), (best_caught, best_flagged) = mistakes(ours, test), mistakes(true_labels, test)
    report.ratio("spam caught", caught, "true labels", best_caught, at_least=0.9)
    report.figure("ham flagged", flagged, at_most=best_flagged)


def large(labelled, folder):
    """200 mailboxes with 200,000 messages, made of hard links to 60,000 distinct ones."""
    users, originals = [f"user{number}" for number in range(200)], []
    with Server(users=users) as server:
        for number, entry in zip(range(200_000), cycle(labelled)):
            user = users[number % len(users)]
            place = "Junk" if entry.is_spam else ("INBOX", "INBOX", "Projects", "Archive")[number // 200 % 4]
            if number < 200_000 - 60_000:
                if number < len(labelled):
                    originals.append(server.deliver(user, place, read_without_from(entry)))
                else:
                    server.new_file(user, place).hardlink_to(originals[number % len(labelled)])
            else:  # The newest mail, which is what training takes, is all distinct.
                server.deliver(user, place, b"Message-ID: <%d@copy.example>\n" % number + read_without_from(entry))
        train = ("train", "--dovecot", "--dovecot-config", server.config, "--store", folder / "store", "--json")
        for what, options, seconds in (("train", (), 600), ("refresh with nothing new", ("--refresh",), 60)):
            results, start = [], time.perf_counter()
            cost = cost_of(lambda: results.append(run_milterd(*train, *options, timeout=3600)))  # noqa: B023
            report.figure(f"{what}: time, s", time.perf_counter() - start, at_most=seconds)
            report.figure(f"{what}: CPU with Dovecot's, s", cost.cpu)
            report.figure(f"{what}: samples added", json.loads(results[0].stdout)["added"])
            report.figure("largest process so far, MiB", getrusage(RUSAGE_CHILDREN).ru_maxrss / 1024, at_most=953)


def read_without_from(entry):
    raw = entry.read()
    return raw.partition(b"\n")[2] if raw.startswith(b"From ") else raw


def replayed(labelled, ours, refresh):
    """Return (1 - AUC) in percent, the ham flagged and the spam missed, each message judged before it is learned."""
    first, users = len(labelled) // 5, [f"user{number}" for number in range(10)]
    ours.run("--index", corpora.write_index(ours.config.with_name("index"), labelled[:first]))
    site, judged = ours.site, []
    with Server(users=users) as server:
        for step in np.array_split(np.arange(first, len(labelled)), 12):
            for at, verdict in zip(step, verdicts(site, *(labelled[at].read() for at in step)), strict=True):
                entry, tagged, chance = labelled[at], verdict.score >= TAG_AT, random.Random(int(at))
                judged.append((entry.is_spam, tagged, verdict.log_odds))
                user, is_fixed = chance.choice(users), tagged != entry.is_spam and chance.random() < 0.5
                ours_added = f"X-Spam-Score: {verdict.score}\nX-Milterd: ref=0\n" + "X-Spam-Flag: YES\n" * tagged
                raw = ours_added.encode() + read_without_from(entry)
                # A missed spam that is not moved stays in the inbox as read mail, which is the worst case.
                server.deliver(user, "Junk" if tagged != is_fixed else "INBOX", raw)
                if is_fixed:
                    teach(site, entry.is_spam, raw, by=user)
            trainer.apply_corrections(site)
            if refresh:
                ours.dovecot(server, "--refresh")
    spam, ham = (np.array([odds for is_spam, _, odds in judged if is_spam == label]) for label in (True, False))
    wrong = [is_spam for is_spam, tagged, _ in judged if tagged != is_spam]
    return 100 * auc_error(spam, ham), wrong.count(False), wrong.count(True)


def replay(labelled, folder):
    """Train on the first fifth, and replay the rest in twelve steps to users who fix half of the mistakes."""
    alone, refreshed = trainers(folder, "alone", "refreshed")
    without, with_refresh = replayed(labelled, alone, refresh=False), replayed(labelled, refreshed, refresh=True)
    report.ratio("(1 - AUC) with the refresh, %", with_refresh[0], "without", without[0], at_most=0.5)
    report.figure("ham flagged", with_refresh[1], at_most=without[1])
    report.ratio("spam missed", with_refresh[2], "without", without[2])


def _taught_by_users(labelled, ours, way):
    """Return the ham flagged and the spam missed, among mail that its recipient has no quarrel with."""
    first, users = len(labelled) // 5, [f"user{number}@example.test" for number in range(10)]
    ours.run("--index", corpora.write_index(ours.config.with_name("index"), labelled[:first]))
    office, wrong = Office(ours.site), []
    proof = "dkim" if way == "the rule, all verified" else "no-proof"
    for day, step in enumerate(np.array_split(np.arange(first, len(labelled)), STEPS)):
        regulars.keep_up(office.site)
        known, records, moves = office.published, [], []
        for at, verdict in zip(step, verdicts(office.site, *(labelled[at].read() for at in step)), strict=True):
            entry, chance, raw = labelled[at], random.Random(int(at)), read_without_from(labelled[at])
            user, marks = chance.choice(users), read_saved_marks(office.site.config, raw, verify=False)
            author = sole_author(marks.authors)
            # One user dislikes a third of all good senders, and another wants a fifth of the spam.
            is_taste = user == users[entry.is_spam] and zlib.crc32(author.encode()) % (5 if entry.is_spam else 3) == 0
            is_spared = proof == "dkim" and known.is_regular(author, marks.reply_to)
            own = known.rules(sender_names(author, marks.reply_to), [user])
            tagged = own[0].kind == "block" if own else verdict.score - 10 * is_spared >= TAG_AT
            wrong += [entry.is_spam] * (tagged != entry.is_spam and not is_taste)
            reference = f"{int((time.time() - (STEPS - day) * 86400) * 1000) << RANDOM_BITS | at:016x}"
            facts = ([user], author, marks.message_id, "tag" if verdict.score >= TAG_AT else "pass", "", 0.0, "", 0.0)
            records.append(Record(reference, "", "", f"10.0.{at % 250}.1", author, *facts, proof=proof))
            if (
                way != "no corrections"
                and tagged != (entry.is_spam != is_taste)
                and (is_taste or chance.random() < 0.5)
            ):
                sample, reporter = Sample.of(split_message(raw)), Reporter.user(user)
                how = {"way": Way.MOVE, "marks": marks, "reference": reference}
                moves.append(Correction(sample=sample, spam=not tagged, reporter=reporter, **how))
        history.add_records(office.site, records)
        applying.apply(office.site, moves)
        if way == "every label at once":
            samples.record(office.site, [Report(move.sample, move.spam, move.reporter) for move in moves])
        trainer.apply_corrections(office.site)
    return wrong.count(False), wrong.count(True)


def tastes(labelled, folder):
    """What ten users' moves should teach the model. They fix half of the mistakes, and two have tastes of their own."""
    ways = ("no corrections", "every label at once", "the rule, none verified", "the rule, all verified")
    for way, ours in zip(ways, trainers(folder, *ways), strict=True):
        flagged, missed = _taught_by_users(labelled, ours, way)
        report.figure(f"{way}: ham flagged", flagged)
        report.figure(f"{way}: spam missed", missed)


def sent(labelled, folder):
    """Whether sent mail would help as text alone. No corpus has any, so a third of the ham stands in for it."""
    training, test = corpora.split(labelled, "future")
    messages = [(entry.is_spam, read_message(entry.read())) for entry in training]
    received = [pair for at, pair in enumerate(messages) if pair[0] or at % 3]
    written = [pair[1] for at, pair in enumerate(messages) if not pair[0] and not at % 3]
    as_text = [(False, Message("", message.subject, message.text, [], False)) for message in written]
    for what, given in (("without", received), ("with", as_text + received)):
        model = TrainingSet([Example(spam) for spam, _ in given], [message for _, message in given]).build().model
        judged = [(entry.is_spam, model.judge(read_message(entry.read()))) for entry in test]
        spam, ham = ([verdict for is_spam, verdict in judged if is_spam == label] for label in (True, False))
        error = auc_error(*(np.array([verdict.log_odds for verdict in each]) for each in (spam, ham)))
        report.figure(f"{what} sent text: (1 - AUC), %", 100 * error)
        report.figure(f"{what} sent text: ham flagged", sum(verdict.score >= TAG_AT for verdict in ham))
        report.figure(f"{what} sent text: spam missed", sum(verdict.score < TAG_AT for verdict in spam))


if __name__ == "__main__":
    sections = {section.__name__: section for section in (languages, large, replay, tastes, sent)}
    name, corpus = [*sys.argv[1:], "spamassassin"][:2]
    if name not in sections:
        sys.exit(__doc__)
    with public_directory() as directory:
        sections[name](corpora.entries(corpus), directory)
