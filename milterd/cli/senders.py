"""`milterd senders`."""

import sys
from typing import Any, get_args

import click
import msgspec

from milterd.cli.common import json_option, login_name, not_blank, say, say_json, say_table, site_options, warn
from milterd.config import Config
from milterd.decisions import history
from milterd.mail.addresses import WHOLE_SITE, Scope, patterns_for
from milterd.senders import rules
from milterd.senders.correspondents import hand_over_activity
from milterd.senders.own_domains import seems_outside
from milterd.senders.rule import Kind, Rule, parse_name, parse_senders
from milterd.senders.verification import FAILED
from milterd.storage import presence
from milterd.storage.site import Site
from milterd.text import counted, local_time

_DECISIONS_SEARCHED = 200

for_option = click.option(
    "--for", "recipient", metavar="RECIPIENT", callback=not_blank, help="Only for this user@domain or @domain."
)


def _named(sender: str) -> list[str]:
    return parse_senders(sys.stdin.buffer.read()) if sender == "-" else [sender]


def caveat(site: Site, rule: Rule) -> str:
    """Say what a new rule will not do, as far as the log of decisions shows."""
    records = history.trace(site, rule.sender, _DECISIONS_SEARCHED) if "@" in rule.sender else []
    own = ([each.author, each.login] if each.action in ("skip", "defer") else each.recipients for each in records)
    is_own = any(rule.sender in patterns_for(address) for addresses in own for address in addresses)
    if rule.kind == "block" and is_own:
        return (
            f"{rule.sender} is this site's own, and a block stops only mail from outside in that name;"
            " `milterd outgoing stop LOGIN` stops an account's sending"
        )
    last = next((record for record in records if rule.sender in patterns_for(record.author)), None)
    if rule.kind == "allow" and not (rule.unverified or rule.networks) and last and last.proof in FAILED:
        return (
            f"the last mail from {rule.sender} was not verified, so the rule would not have counted for it;"
            f" if that mail was genuine, add --network {last.origin or last.client}"
        )
    return ""


def _set(config: Config, kind: Kind, sender: str, recipient: str, **options: Any) -> None:
    names = _named(sender)
    site = Site(config)
    (first, *others), replaced = rules.set_rules(site, kind, names, recipient, made_by=login_name(), **options)
    many = f"{kind.capitalize()}ed {len(others) + 1:,} senders for {first.recipient or 'the whole site'}"
    say(f"{many}: {first.condition}." if others else first.description)
    for rule in replaced:
        say(f"This replaces a rule that {rule.made_by} made: {rule.description}")
    if seems_outside(site.store, first.recipient):
        warn(f"this host has lately had no mail for the domain of {first.recipient}; check the spelling of --for")
    if not others and (said := caveat(site, first)):
        warn(said)
    if not (site.database.shared or presence.is_shown(site.store, "daemon")):
        warn(f"no daemon is running on the store {site.store.path}, so this takes effect when one starts")


@click.group()
def senders() -> None:
    """Allow and block senders.

    SENDER and RECIPIENT are user@domain or @domain. A SENDER may also be @*.domain, for that domain and all under it,
    and a block may name a client network. Without --for, a rule is for the whole site. With - as the SENDER, allow,
    block and remove read a list from standard input, one sender to a line.
    """


@senders.command()
@click.argument("sender")
@for_option
@click.option("--network", "networks", metavar="NETWORK", multiple=True, help="Also trust its mail from here.")
@click.option("--unverified", is_flag=True, help="Ask for no proof, so that anyone who forges the address gets in.")
@site_options
def allow(config: Config, sender: str, recipient: str, networks: tuple[str, ...], unverified: bool) -> None:
    """Never take a sender's verified mail for spam.

    Mail is verified if its From address passes DKIM or SPF. For a sender that has neither, give --network, as often as
    you need, or --unverified.
    """
    _set(config, "allow", sender, recipient, unverified=unverified, networks=networks)


@senders.command()
@click.argument("sender")
@for_option
@click.option("--unverified", is_flag=True, help="Block only its mail that is not verified, and so may be forged.")
@site_options
def block(config: Config, sender: str, recipient: str, unverified: bool) -> None:
    """Always take a sender's mail for spam."""
    _set(config, "block", sender, recipient, unverified=unverified)


@senders.command()
@click.argument("sender")
@for_option
@click.option("--kind", type=click.Choice(get_args(Kind)), help="Remove only this one of the sender's rules.")
@site_options
def remove(config: Config, sender: str, recipient: str, kind: str | None) -> None:
    """Remove a rule."""
    removed = rules.remove_rules(Site.existing(config), _named(sender), recipient, kind=kind or "")
    what = counted(len(removed), "rule") if sender == "-" or removed[1:] else f"the rule about {sender}"
    say(f"Removed {what} for {recipient or 'the whole site'}.")


@senders.command("list")
@for_option
@json_option
@site_options
def list_rules(config: Config, recipient: str, as_json: bool) -> None:
    """List the rules, with who made each and when it last matched."""
    site, scope = Site.existing(config), Scope.of([parse_name(recipient, "recipient")]) if recipient else WHOLE_SITE
    hand_over_activity(site)
    with site.database.reading() as connection:
        found = rules.list_rules(connection, scope)
    if as_json:
        for rule in found:
            say_json(msgspec.structs.asdict(rule))
    elif not found:
        say(f"There are no rules{f' for {recipient}' if recipient else ''}.")
    else:
        say_table(
            ("rule", "sender", "for", "made by", "made", "last matched", "applies to"),
            (
                (
                    *(rule.kind, rule.sender, rule.recipient or "site"),
                    rule.made_by + (" (correction)" if rule.is_correction else ""),
                    *(local_time(rule.made_at), local_time(rule.last_matched) if rule.last_matched else "never"),
                    rule.condition,
                )
                for rule in found
            ),
        )


@senders.command()
@click.argument("address")
@site_options
def erase(config: Config, address: str) -> None:
    """Erase all that is kept of one user.

    That is their samples and labels, rules, aliases, sent mail, decisions and held mail, and the models
    that learned from those samples.
    """
    from milterd.erasing import erase_user

    site = Site.existing(config)
    erased = erase_user(site, address)
    nouns = ("sample", "rule", "sent-mail record", "decision", "held message")
    say(f"Erased for {address}: {', '.join(map(counted, erased[:5], nouns))}.")
    for alias in erased.aliases:
        say(f"Forgot the alias {alias}. Mail to it stays, since it may reach others; erase that address too if not.")
    if erased.obstacle:
        warn(f"the model in service has learned from those samples, and stays: {erased.obstacle}; see `milterd status`")
    elif erased.samples:
        say("The model was built again without those samples, and earlier generations were removed.")
