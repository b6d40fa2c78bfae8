"""The command line of the benchmarks. Results go to stdout and progress to stderr."""

import argparse
import sys
from pathlib import Path

from benchmarks import accuracy, dangers, speed
from tests.rigs import corpora
from tests.rigs.machine import Unavailable

CORPUS_HELP = "a folder that holds an index file, the index file itself, or the name of an archive in MILTERD_CORPORA"


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure milterd beside its peers.")
    commands = parser.add_subparsers(dest="command", required=True)

    mistakes = commands.add_parser("accuracy", help="mistakes on labelled mail")
    mistakes.add_argument("corpora", nargs="+", metavar="CORPUS", help=CORPUS_HELP)
    mistakes.add_argument("--filter", action="append", choices=accuracy.FILTERS, help="only this filter (repeatable)")
    mistakes.add_argument("--split", action="append", choices=corpora.SPLITS, help="only this split")

    timing = commands.add_parser("speed", help="CPU, latency and memory")
    sections_help = f"any of {', '.join(speed.SECTIONS)} (default: all but {', '.join(speed.OPT_IN)})"
    timing.add_argument("sections", nargs="*", metavar="SECTION", help=sections_help)
    timing.add_argument("--corpus", default="list", help=f"{CORPUS_HELP} (default: %(default)s)")
    timing.add_argument("--timed-on", metavar="NAME", help="time this archive's mail in place of the held-out mail")
    timing.add_argument("--rounds", type=positive, default=5, help="print the median of so many (default: %(default)s)")

    commands.add_parser("dangers", help="good mail that the checks flag, and the stories beside rspamd")

    for command in (mistakes, timing):
        command.add_argument("--every", type=positive, default=1, metavar="N", help="use only every Nth message")

    arguments = parser.parse_args()
    if arguments.command == "speed" and (unknown := set(arguments.sections) - set(speed.SECTIONS)):
        timing.error(f"there is no section {min(unknown)!r}: choose from {', '.join(speed.SECTIONS)}")
    return arguments


def labelled_mail(corpus, every):
    index = Path(corpus) if Path(corpus).is_file() else Path(corpus) / "index"
    entries = (corpora.read_index(index) if index.is_file() else corpora.entries(corpus))[::every]
    if {entry.label for entry in entries} != {"spam", "ham"}:
        raise Unavailable(f"{corpus} needs both spam and ham, on lines of the form 'spam PATH' or 'ham PATH'")
    return entries


def main():
    arguments = parse_arguments()
    try:
        if arguments.command == "accuracy":
            mail = {corpus: labelled_mail(corpus, arguments.every) for corpus in arguments.corpora}
            accuracy.run(mail, arguments.split or corpora.SPLITS, arguments.filter or accuracy.FILTERS)
        elif arguments.command == "dangers":
            dangers.run()
        else:
            other_mail = arguments.timed_on and corpora.entries(arguments.timed_on)
            speed.run(
                arguments.sections, labelled_mail(arguments.corpus, arguments.every), arguments.rounds, other_mail
            )
    except Unavailable as error:
        sys.exit(f"benchmarks: {error}")


if __name__ == "__main__":
    main()
