"""Two tables of mistakes: on the rest of the corpus that a filter was trained on, and on good mail from elsewhere.

A filter here is a function of (train, test, scratch folder) that gives (score, flagged) for each test message.
milterd adds its points as a third value.
"""

import sys
from functools import partial
from itertools import chain, islice

from benchmarks.peers import bogofilter, crm114, rspamd
from tests.rigs import corpora
from tests.rigs.daemon import json_lines, run_milterd
from tests.rigs.machine import Unavailable, public_directory

COLUMNS = ("Corpus", "Split", "Filter", "1-AUC %", "Missed at 0.1%", "Ham flagged", "Spam missed")
WIDTHS = (12, 7, 16, 7, 14, 13, 13)
HAM_ONLY_CORPORA = ("spanish", "bounces")
HIGH_POINTS = 10


def milterd_verdicts(model, train, test, folder):
    (folder / "milterd.yaml").write_text("{}")
    site = ["--config", folder / "milterd.yaml", "--store", folder / "store"]
    run_milterd("train", *site, "--index", corpora.write_index(folder / "train", train), "--model", model)
    scored = run_milterd("score", *site, "--index", corpora.write_index(folder / "test", test), "--json")
    return [(line["log_odds"], line["spam"], line["score"]) for line in json_lines(scored.stdout)]


FILTERS = {
    "bogofilter": bogofilter.verdicts,
    "crm114": crm114.verdicts,
    "rspamd": rspamd.verdicts,
    "milterd-textbook": partial(milterd_verdicts, "textbook"),
    "milterd": partial(milterd_verdicts, "weighted"),
}


def mistakes(test, verdicts):
    # Imported late: a library that this process shares with a daemon would flatter the daemon's memory figure.
    from sklearn.metrics import roc_auc_score

    ham, spam = [], []
    for entry, verdict in zip(test, verdicts, strict=True):
        (spam if entry.is_spam else ham).append(verdict[:2])
    area = roc_auc_score([entry.is_spam for entry in test], [verdict[0] for verdict in verdicts])
    # The highest-scoring ham that must still pass when one in a thousand may be misfiled. Spam tied with it is missed.
    cutoff = sorted((score for score, _ in ham), reverse=True)[len(ham) // 1000]
    return (
        f"{100 * (1 - area):.4f}",
        str(sum(score <= cutoff for score, _ in spam)),
        f"{sum(flagged for _, flagged in ham)} of {len(ham)}",
        f"{sum(not flagged for _, flagged in spam)} of {len(spam)}",
    )


def print_row(cells, widths=WIDTHS):
    print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|", flush=True)


def good_mail(labelled_by_corpus):
    """All the ham of each corpus, and of those that have nothing else."""
    found = {}
    for corpus in HAM_ONLY_CORPORA:
        try:
            found[corpus] = corpora.entries(corpus)
        except Unavailable as error:
            print(f"{corpus} was left out: {error}", file=sys.stderr)
    for corpus, labelled in labelled_by_corpus.items():
        found[corpus] = [entry for entry in labelled if not entry.is_spam]
    return found


def share_flagged(verdicts):
    if not verdicts:
        return ""
    cell = f"{100 * sum(verdict[1] for verdict in verdicts) / len(verdicts):.1f}"
    if len(verdicts[0]) > 2:
        cell += f" ({100 * sum(verdict[2] >= HIGH_POINTS for verdict in verdicts) / len(verdicts):.2f})"
    return cell


def print_unfamiliar(names, rows):
    print("\nPercent of unfamiliar good mail flagged, after training on the first 70% of a corpus.")
    print(f"In brackets is the percent that reaches {HIGH_POINTS} points.\n")
    heading = ("Trained on", "Filter", *names, "Own future spam")
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for row in (heading, ["-" * width for width in widths], *rows):
        print_row(row, widths)


def run(labelled_by_corpus, splits, filters):
    print("The last two columns are at each filter's default threshold. Lower is better throughout.\n")
    print_row(COLUMNS)
    print_row("-" * width for width in WIDTHS)
    ham_by_corpus = good_mail(labelled_by_corpus) if "future" in splits else {}
    unfamiliar_rows = []
    for corpus, labelled in labelled_by_corpus.items():
        for split in splits:
            train, test = corpora.split(labelled, split)
            if any(len({entry.label for entry in part}) < 2 for part in (train, test)):
                raise Unavailable(
                    f"the {split} split of {corpus} leaves only one class: put its index in arrival order"
                )
            unfamiliar = list((ham_by_corpus | {corpus: []}).values()) if split == "future" else []
            for name in filters:
                try:
                    with public_directory() as folder:
                        verdicts = iter(FILTERS[name](train, list(chain(test, *unfamiliar)), folder))
                except Unavailable as error:
                    print(f"{name} was not run: {error}", file=sys.stderr)
                    continue
                own, *others = (list(islice(verdicts, len(part))) for part in (test, *unfamiliar))
                print_row((corpus, split, name, *mistakes(test, own)))
                if others:
                    spam = [verdict for entry, verdict in zip(test, own, strict=True) if entry.is_spam]
                    unfamiliar_rows.append((corpus, name, *map(share_flagged, [*others, spam])))
    if unfamiliar_rows:
        print_unfamiliar(ham_by_corpus, unfamiliar_rows)
