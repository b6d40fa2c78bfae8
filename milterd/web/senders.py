"""Listing and editing the rules that allow and block senders. For a recipient, this is the page of settings."""

import logging
from collections.abc import Sequence

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from milterd.errors import MilterdError
from milterd.mail.addresses import mailbox_of
from milterd.quarantine import links
from milterd.senders import rules as sender_rules
from milterd.senders.rule import Kind, Rule, parse_name
from milterd.storage.database import DatabaseError
from milterd.text import counted, printable
from milterd.web.access import LINK_PREFIX, route_for_all
from milterd.web.notices import Notice, notices
from milterd.web.place import Place

log = logging.getLogger(__name__)
views = Blueprint("senders", __name__)

PAGE = 100
MAX_RECIPIENTS = 20
"""For a message with more recipients, the page offers no rule: one for their domain serves better."""
_KINDS: tuple[Kind, ...] = ("allow", "block")


def _is_one_address(text: str) -> bool:
    """A sender chooses the addresses of a message, and ""@example.com must not lead to a rule on a whole domain."""
    try:
        return not parse_name(text, "address").startswith("@")
    except MilterdError:
        return False


def rules_in_force(author: str, recipients: Sequence[str]) -> list[Rule | None]:
    """Return each recipient's rule on a message's author. The list is empty if the page should offer no rule."""
    if len(recipients) > MAX_RECIPIENTS or not all(map(_is_one_address, (author, *recipients))):
        return []
    with g.site.database.reading() as connection:
        return [sender_rules.rule_for(connection, author, recipient) for recipient in recipients]


def _rules_page(problem: str = "") -> str:
    search = request.args.get("q", "").strip()
    with g.site.database.reading() as connection:
        total = sender_rules.count_rules(connection, g.reviewer.scope, search)
        page = max(min(request.args.get("page", 1, int), (total + PAGE - 1) // PAGE), 1)
        found = sender_rules.list_rules(connection, g.reviewer.scope, search, PAGE, (page - 1) * PAGE)
    return render_template(
        "senders.html",
        rules=found,
        total=total,
        search=search,
        page=page,
        has_more=page * PAGE < total,
        problem=problem,
        wants_digest=g.link and links.wants_digest(g.site, g.reviewer),
        outcome=notices().take(),
    )


@views.get("/senders")
@views.get(LINK_PREFIX + "/settings")
def rules() -> str:
    return _rules_page()


def _set_rules(sender: str, recipients: list[str]) -> None:
    kind = next((kind for kind in _KINDS if kind == request.form.get("kind")), None)
    if kind is None or not recipients:
        abort(400, "Choose allow or block, and whom the rule is for.")
    for recipient in recipients:
        rule = sender_rules.set_rule(
            g.site,
            kind,
            sender,
            recipient,
            made_by=g.reviewer.name,
            scope=g.reviewer.scope,
            unverified=g.reviewer.sees_all and kind == "allow" and "unverified" in request.form,
        )
        log.info("%s set a rule: %s", printable(g.reviewer.name), printable(rule.description))
    whom = "you" if g.link else counted(len(recipients), "recipient") if recipients[1:] else rule.recipient
    text = f"Mail from {printable(rule.sender)} to {whom or 'anyone here'} is now {kind}ed"
    needs_proof = kind == "allow" and not rule.unverified
    notices().add(Notice(True, text + (", when it can be verified that they sent it." if needs_proof else ".")))


@route_for_all(views, "/senders/add", "POST")
def add() -> Response | tuple[str, int]:
    try:
        recipient = g.reviewer.name if g.link else request.form.get("recipient", "").strip()
        _set_rules(request.form.get("sender", ""), [recipient])
    except DatabaseError:
        raise
    except MilterdError as error:
        return _rules_page(str(error)), 400
    return redirect(url_for("senders.rules"), 303)


@route_for_all(views, "/senders/add-for-message", "POST")
def add_for_message() -> Response:
    """Set a rule for the recipients of a message, and go back to that message or to the list."""
    place, held_id = Place.of_request(), request.args.get("held_id")
    mailboxes = dict.fromkeys(map(mailbox_of, request.form.getlist("recipient")[:MAX_RECIPIENTS]))
    _set_rules(mailbox_of(request.form.get("sender", "")), list(mailboxes))
    return redirect(place.url("queue.message", held_id=held_id) if held_id else place.url(), 303)


@route_for_all(views, "/senders/remove", "POST")
def remove() -> Response:
    sender, recipient = request.form.get("sender", ""), request.form.get("recipient", "")
    sender_rules.remove_rule(g.site, sender, recipient, scope=g.reviewer.scope)
    log.info("%s removed the rule on %s for %s", *map(printable, (g.reviewer.name, sender, recipient or "the site")))
    notices().add(Notice(True, f"Removed the rule on {printable(sender)}."))
    return redirect(url_for("senders.rules", q=request.args.get("q"), page=request.args.get("page")), 303)
