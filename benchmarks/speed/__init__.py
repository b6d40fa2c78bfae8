"""Speed and memory, section by section. A section is a function of a Workbench; its docstring is its heading."""

from benchmarks.speed import bad_day, checks, commands, delivery, learning, limits, milter, review, senders, spamd
from benchmarks.speed.workbench import Workbench
from tests.rigs.machine import Unavailable

SECTIONS = {
    "milter": milter.typical_mail,
    "overlap": milter.overlapping,
    "tcp": milter.over_tcp,
    "postfix": milter.behind_postfix,
    "newsletters": milter.newsletters,
    "attachment": milter.large_attachment,
    "files": limits.looked_into,
    "html": milter.large_html,
    "workers": milter.two_workers,
    "spamd": spamd.spamd_socket,
    "checks": checks.signed_mail,
    "slow-dns": checks.slow_dns,
    "delivery": delivery.delivery,
    "senders": senders.many_rules,
    "score": commands.bulk_score,
    "train": commands.train,
    "startup": commands.start_up,
    "evaluate": commands.evaluate,
    "learn": learning.usual_store,
    "learn-large": learning.large_store,
    "quarantine": review.large_site,
    "report": bad_day.long_log,
    "recall": bad_day.full_dovecot,
    "own-mail": bad_day.good_mail_as_own,
    "hostile": limits.hostile_mail,
    "slow": limits.slow_mail,
    "crowd": limits.many_large_messages,
    "soak": limits.soak,
}
OPT_IN = ("soak",)


def run(names, labelled, rounds, other_mail):
    with Workbench(labelled, rounds, other_mail) as bench:
        for name in names or [name for name in SECTIONS if name not in OPT_IN]:
            print(f"\n{name}: {SECTIONS[name].__doc__.splitlines()[0]}", flush=True)
            try:
                SECTIONS[name](bench)
            except Unavailable as error:
                print(f"  not run: {error}")
