"""`milterd status`."""

import click

from milterd.bayes.scale import Estimate
from milterd.cli.common import json_option, say, say_json, site_options
from milterd.config import Config
from milterd.status import Threshold, full_status
from milterd.text import local_time

_REPORTERS_SHOWN = 5


def describe_estimate(estimate: Estimate) -> str:
    return f"{estimate.flagged_share:.2%} of ham flagged, {estimate.missed_share:.1%} of spam missed"


def _describe_risk(level: Threshold) -> str:
    if not level.ham_risk:
        return "the risk to this site's good mail has not been measured"
    return f"about 1 good message in {1 / level.ham_risk:,.0f}" + (" (extrapolated)" if level.extrapolated else "")


@click.command()
@json_option
@site_options
def status(config: Config, as_json: bool) -> None:
    """Show whether mail is being filtered and the filter is learning, and if not, why."""
    site = full_status(config)
    if as_json:
        say_json(site)
        return
    spam, ham = site.samples.spam, site.samples.ham
    lines = {
        "State": "ready, and filtering mail" if site.healthy else site.state,
        "Store": site.store,
        "Database": site.database,
        "Daemon": "running" if site.daemon_running else "not running on this store",
        "Model": f"{site.model} ({site.kind})" if site.model else "none",
        "Samples": f"{spam:,} spam, {ham:,} ham" + (f" ({spam / (spam + ham):.0%} spam)" if spam + ham else ""),
        "Pending labels": f"{site.pending_labels:,}",
        "Last build": local_time(site.last_build) if site.last_build else "never",
    }
    if site.waiting_labels:
        lines["Waiting labels"] = (
            f"{site.waiting_labels:,}, until a second user or the admin agrees; the log names each"
        )
    if site.estimate:
        lines["Estimate"] = f"{describe_estimate(site.estimate)}, of mail like the samples"
    if site.kind == "weighted":
        lines["New spam"] = f"about {site.new_spam_missed:.0%} of spam unlike the samples is missed, on public mail"
    for name, level in site.thresholds.items():
        lines[f"{name.title()} at"] = f"{level.points} points: {_describe_risk(level)}"
    for recipient, thresholds in site.recipients.items():
        lines[f"For {recipient}"] = ", ".join(f"{name} at {level.points}" for name, level in thresholds.items())
    if site.relays:
        lines["Relays"] = f"{', '.join(site.relays)} (scanned, and never rejected)"
    if site.reporters:
        busiest = list(site.reporters.items())[:_REPORTERS_SHOWN]
        lines["Top reporters"] = ", ".join(f"{name} ({given.spam} spam, {given.ham} ham)" for name, given in busiest)
    for name, value in lines.items():
        say(f"{name + ':':15} {value}")
    for note in site.notes:
        say(f"{'Fault:' if note.is_fault else 'Note:':16}{note}")
