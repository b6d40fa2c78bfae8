"""Listing and editing the rules that allow and block senders. For a recipient, this is the page of settings."""

import logging
from collections.abc import Sequence

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from msgspec.structs import replace
from werkzeug.wrappers import Response

from milterd.corrections.applying import apply
from milterd.corrections.correction import Correction, Marks, Way
from milterd.corrections.effect import Effect, RuleEffect
from milterd.errors import MilterdError
from milterd.mail.addresses import canonical, mailbox_of
from milterd.quarantine import links, queries
from milterd.quarantine.review import reporter_of
from milterd.quarantine.search import Filter
from milterd.senders import rules as sender_rules
from milterd.senders.rule import Kind, Rule, one_mailbox
from milterd.storage.database import DatabaseError
from milterd.text import printable
from milterd.web.access import LINK_PREFIX, route_for_all
from milterd.web.notices import Notice, take_notices, tell
from milterd.web.place import Place
from milterd.web.wording import sentence

log = logging.getLogger(__name__)
views = Blueprint("senders", __name__)

PAGE = 100
MAX_RECIPIENTS = 20
"""For a message with more recipients, the page offers no rule: one for their domain serves better."""
_KINDS: tuple[Kind, ...] = ("allow", "block")
_UNLESS = " unless it is proved to be theirs"
_WHAT_TO_DO = "open a message of theirs and choose Always allow, which trusts the server that sent it."


def rules_in_force(author: str, recipients: Sequence[str]) -> list[Rule | None]:
    """Return each recipient's rule on a message's author. The list is empty if the page should offer no rule."""
    try:
        for address in (author, *recipients):  # A sender chooses them, and ""@example.com must not stand for a domain.
            one_mailbox(address, "sender")
    except MilterdError:
        return []
    if len(recipients) > MAX_RECIPIENTS:
        return []
    with g.site.database.reading() as connection:
        return [next(iter(sender_rules.rules_for(connection, author, to)), None) for to in recipients]


@views.app_template_global()
def rule_in_words(rule: Rule) -> str:
    """Say for a recipient what a rule does."""
    if rule.kind == "block":
        return f"mail from {rule.sender} is blocked{_UNLESS if rule.unverified else ''}"
    unproved = ", even without proof if it comes from the same servers" if rule.networks else ""
    return f"mail from {rule.sender} is allowed{unproved}"


def rule_in_plain_words(effect: Effect) -> str:
    """Say for a recipient what their release, or their wish to allow a sender, did."""
    if effect.rule in (RuleEffect.MADE, RuleEffect.UNCHANGED) and effect.rules:
        return f"from now on, {rule_in_words(effect.rules[0])}"
    if effect.rule == RuleEffect.OVERRULED:
        return f"this still holds: {rule_in_words(effect.rules[0])}"
    return "this sender's mail may be held again" if effect.rule == RuleEffect.UNPROVED else ""


@views.get("/senders")
@views.get(LINK_PREFIX + "/settings")
def rules(problem: str = "") -> str:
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
        outcome=take_notices(),
    )


def _kind() -> Kind:
    return next((kind for kind in _KINDS if kind == request.form.get("kind")), None) or abort(400, "Allow or block?")


def _doubt_about(rule: Rule) -> str:
    """Say so if an allow rule may do nothing, by the newest held mail of its sender."""
    if rule.kind != "allow" or rule.unverified or rule.networks:
        return ""
    wanted = Filter(sender=rule.sender, recipient=rule.recipient)
    for state in ("held", "released"):
        for entry in queries.find(g.site, g.reviewer, wanted._replace(state=state), "time", 1):
            if entry.summary.is_proved:
                return ""
            if entry.summary.proof and not entry.summary.is_forged:
                return f"But their mail has no proof of who sent it, so it will still be held: {_WHAT_TO_DO}"
    return f"This works only if their mail has proof of who sent it. If it is still held, {_WHAT_TO_DO}"


def _set_rule(sender: str, recipient: str, unverified: bool) -> None:
    kind, reviewer = _kind(), g.reviewer
    (rule,), replaced = sender_rules.set_rules(
        g.site, kind, [sender], recipient, made_by=reviewer.name, scope=reviewer.scope, unverified=unverified
    )
    log.info("%s set a rule: %s", printable(reviewer.name), printable(rule.description))
    to, unless = "you" if g.link else rule.recipient or "anyone here", _UNLESS if kind == "block" and unverified else ""
    said = f"Mail from {rule.sender} to {to} is now {kind}ed{unless}."
    earlier = (f"Before, {rule_in_words(old).replace(' is ', ' was ', 1)}." for old in replaced)
    doubt = _doubt_about(rule)
    tell(Notice("note" if doubt else "good", " ".join([said, *earlier, doubt]).strip()))


@route_for_all(views, "/senders/add", "POST")
def add() -> Response | tuple[str, int]:
    recipient = g.reviewer.name if g.link else request.form.get("recipient", "").strip()
    is_waived = g.reviewer.sees_all and _kind() == "allow" and "unverified" in request.form
    try:
        _set_rule(request.form.get("sender", ""), recipient, is_waived)
    except DatabaseError:
        raise
    except MilterdError as error:
        return rules(str(error)), 400
    return redirect(url_for("senders.rules"), 303)


@route_for_all(views, "/senders/add-for-message", "POST")
def add_for_message() -> Response:
    """Set a rule on a message's author. With `show`, go back to that message and not to the list."""
    place, entry = Place.of_request(), queries.get(g.site, g.reviewer, request.args.get("held_id", ""))
    summary, named = entry.summary, request.form.getlist("recipient")
    recipients = list(dict.fromkeys(copy.address for copy in entry.copies if copy.address in named))
    if not rules_in_force(summary.author_address, recipients) or (_kind() == "allow" and g.link and summary.is_forged):
        abort(400, "No such rule can be made from this message.")
    if _kind() == "block":  # Blocking a forgery must not block the sender whom it imitates.
        for recipient in recipients:
            _set_rule(mailbox_of(summary.author_address), recipient, summary.is_forged)
    else:  # A sender that cannot be proved is allowed from the network that this message came from.
        marks = Marks(authors=[canonical(summary.author_address)], is_signed=summary.is_proved)
        wish = Correction(sample=None, spam=False, reporter=reporter_of(g.reviewer), way=Way.ALLOW, marks=marks)
        (effect,) = apply(g.site, [replace(wish, reference=entry.id, recipients=recipients)])
        is_made = effect.rule in (RuleEffect.MADE, RuleEffect.UNCHANGED)
        text = sentence(rule_in_plain_words(effect) or "no rule could be made")
        if is_futile := is_made and not (summary.is_proved or effect.rules[0].networks or effect.rules[0].unverified):
            text += " But this message has no proof of who sent it, so the next may be held too. Ask your mail admin."
        log.info("%s: %s", printable(g.reviewer.name), printable(effect.told(False)))
        tell(Notice("good" if is_made and not is_futile else "note", text))
    return redirect(place.url("queue.message", held_id=entry.id) if "show" in request.args else place.url(), 303)


@route_for_all(views, "/senders/remove", "POST")
def remove() -> Response:
    sender, recipient, kind = (request.form.get(name, "") for name in ("sender", "recipient", "kind"))
    for rule in sender_rules.remove_rules(g.site, [sender], recipient, kind=kind, scope=g.reviewer.scope):
        log.info("%s removed a rule: %s", printable(g.reviewer.name), printable(rule.description))
        tell(Notice("good", f"Removed the {rule.kind} rule on {rule.sender}."))
    return redirect(url_for("senders.rules", q=request.args.get("q"), page=request.args.get("page")), 303)
