"""Tables of mistakes: on the rest of the corpus that a filter was trained on, and on good mail from elsewhere. Given
all three public sites, it also measures milterd on new spam, on notices, with few samples, and on disguised spam.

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
SITES = ("spamassassin", "enron", "list")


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


def print_table(heading, rows):
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for row in (heading, ["-" * width for width in widths], *rows):
        print_row(row, widths)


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
    print_table(("Trained on", "Filter", *names, "Own future spam"), rows)


def print_new_spam():
    """This fits in the benchmark's own process, since no command takes another starter."""
    from milterd.bayes.starter import read_starter
    from milterd.models.generations import load_generation, load_starter
    from scripts.build_starter import CORPORA, build_starter
    from tests.bayes.corpus_models import fit, flagged, mail_of, parts, points, read, readdressed

    later = parts("list", "future")[1]
    mail = {"Later spam": list(map(read, later)), "Readdressed": list(map(readdressed, later))}
    mail |= {"other-spam": mail_of("other-spam", "spam"), "notices": mail_of("notices", "ham")}
    mail |= {f"{name} ham": mail_of(name, "ham", 20_000) for name in ("list", "enron", "spanish")}

    def row(name, model):
        shares = (f"{100 * flagged(model, messages).mean():.2f}" for messages in mail.values())
        return name, *shares, str(points(model, mail["notices"]).max())

    mixed = parts("mixed", "future")[0]
    rows = [row("None, as shipped", load_starter().model), row("mixed, as shipped", fit(mixed).model)]
    with public_directory() as folder:
        build_starter(folder / "starter", [name for name in CORPORA if name != "notices"])
        starter = read_starter(folder / "starter")
        rows.append(row("None", load_generation(folder / "starter").model))
    for count in (1, 10, 50, 200):
        few = corpora.interleaved(*(corpora.evenly(corpora.of_class(mixed, label), count) for label in ("spam", "ham")))
        rows.append(row(f"{count} of each from mixed", fit(few, starter=starter).model))
    rows += [row(site, fit(parts(site, "future")[0], starter=starter).model) for site in ("mixed", "list")]
    print("\nPercent flagged by milterd. Unless a row says otherwise, its starter was built without `notices`.\n")
    print_table(("Samples", *mail, "Highest points of a notice"), rows)


def print_without_spamassassin():
    from milterd.bayes.starter import read_starter
    from scripts.build_starter import CORPORA, build_starter
    from tests.bayes.corpus_models import fit, parts, read

    with public_directory() as folder:
        build_starter(folder / "starter", [name for name in CORPORA if name != "spamassassin"])
        starter = read_starter(folder / "starter")
    rows = []
    for split in corpora.SPLITS:
        train, spam, ham = parts("spamassassin", split)
        model = fit(train, starter=starter).model
        verdicts = [(each.log_odds, model.reports_spam(each)) for each in map(model.judge, map(read, spam + ham))]
        rows.append(("spamassassin", split, "milterd", *mistakes(spam + ham, verdicts)))
    print("\nThe starter that ships has seen `spamassassin`. With one that has not, the figures are these.\n")
    print_table(COLUMNS, rows)


def print_disguises():
    from tests.bayes.corpus_models import caught, disguises, flagged, trained

    columns = {}
    for site in (*SITES, "mixed"):
        model, spam, _ = trained(site, "future")
        found = caught(model, spam[:400])
        changes = disguises(site, "future")
        columns[site] = [f"{100 * flagged(model, map(change, found)).mean():.0f}" for change in changes.values()]
    print("\nPercent of the later spam that milterd caught which it still catches in disguise.\n")
    print_table(("Disguise", *columns), list(zip(changes, *columns.values(), strict=True)))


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
    if "milterd" in filters and "future" in splits and set(SITES) <= set(labelled_by_corpus):
        print_without_spamassassin()
        print_new_spam()
        print_disguises()
