"""Acting on held mail: what was chosen, the question before a large or risky action, and what to say afterwards."""

import logging
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from flask import Blueprint, abort, g, redirect, render_template, request
from werkzeug.wrappers import Response

from milterd.quarantine import queries, review
from milterd.quarantine.index import FATE_OF, Choice, HeldMessage, checked_id, describe_copies, some_of
from milterd.quarantine.review import Result, Review
from milterd.quarantine.search import Filter
from milterd.text import counted, printable
from milterd.web.access import route_for_all
from milterd.web.notices import Notice, Question, tell, waiting_for
from milterd.web.place import Place
from milterd.web.senders import rule_in_plain_words, rules_in_force
from milterd.web.wording import sentence

log = logging.getLogger(__name__)
views = Blueprint("actions", __name__)

MAX_AT_ONCE = 2000
_NOTES_SHOWN = 5
MAX_RELEASES = 6
"""Each release keeps one of the server's threads, and a hung mail server must not get them all."""
_WAIT_SECONDS = 2
_releases = threading.Semaphore(MAX_RELEASES)
_FOR_RECIPIENTS = {
    "in doubt": "it may have been delivered. Look in your mailbox before you release it again",
    "refused": "the mail server will not deliver it. Ask your mail admin if you need it",
    "fault": "try again later, or ask your mail admin",
}


def _wanted(place: Place) -> Filter:
    """An action is on held copies, whichever tab the message was opened from."""
    return place.filter._replace(state="held", up_to=request.form.get("up_to", ""), only=request.values.get("only", ""))


def _selected(wanted: Filter) -> tuple[list[str], list[Filter]]:
    """Return the messages that were named, and the filters that stand for a group or for "All"."""
    form = request.form
    ids, families = form.getlist("id"), form.getlist("family")
    if "agreed" in form:
        return " ".join(form.getlist("ids")).split(), []
    if "row_id" in request.args or "row_family" in request.args:  # A row's own button pays no heed to ticks.
        ids, families = request.args.getlist("row_id"), request.args.getlist("row_family")
    elif "all" in form:
        return ids, [wanted]
    return ids, [wanted._replace(family=checked_id(family)) for family in families]


def _subject(entries: Sequence[HeldMessage]) -> str:
    return entries[0].summary.subject or "(no subject)" if len(entries) == 1 else ""


def _entries(results: Sequence[Result]) -> list[HeldMessage]:
    return [result.entry for result in results if result.entry]


def _lessons(choice: Choice, changed: list[Result]) -> str:
    """Say what the action did to the rules and to the model. A recipient is told only of the rules."""
    effects = [result.effect for result in changed if result.effect]
    if len(changed) == 1 and effects:
        return rule_in_plain_words(effects[0]) if g.link else effects[0].told(choice == "confirm")
    if g.link:
        return "Settings shows which of their senders are now allowed" if any(one.rules for one in effects) else ""
    learned = sum(effect.teaches for effect in effects)
    return f"learned {learned:,} as {'spam' if choice == 'confirm' else 'ham'}" if learned else ""


def _offer(released: Result) -> tuple[HeldMessage, list[str]] | None:
    """Offer to allow a message's sender, but not a forger: the rule would trust the network that it came from."""
    if g.link or not released.entry or released.entry.summary.cautions:
        return None
    addresses = [copy.address for copy in released.changed]
    rules = rules_in_force(released.entry.summary.author_address, addresses)
    return None if all(rule and rule.kind == "allow" for rule in rules) else (released.entry, addresses)


def _success(choice: Choice, changed: list[Result], undo_url: str) -> Notice:
    text, is_one = f"{FATE_OF[choice].title()} {counted(len(changed), 'message')}", len(changed) == 1
    if g.link and choice == "release":
        text += " to your mailbox"
    elif is_one and changed[0].others:
        text += f" for {some_of(changed[0].recipients)}"
    text = sentence("; ".join(filter(None, (text, _lessons(choice, changed)))))
    offer = _offer(changed[0]) if is_one and choice == "release" else None
    return Notice("good", text, (), _subject(_entries(changed)), undo_url, offer)


def _note(result: Result) -> str:
    """A fault's note names the site's files and servers, so for a recipient it goes to the log instead."""
    if g.link and result.note and result.trouble != "decided":
        log.warning("%s, for %s: %s", result.id, printable(g.reviewer.name), printable(result.note))
        return "" if result.ok else _FOR_RECIPIENTS[result.trouble]
    return result.noted(describe_copies(result.others)).note if result.changed else result.note


def _notes(choice: Choice, results: list[Result]) -> Iterator[Notice]:
    """Messages with the same note share a notice. What was not done comes first."""
    alike = defaultdict[tuple[bool, bool, bool, str], list[Result]](list)
    for result in results:
        if note := _note(result):
            alike[bool(result.changed), result.ok, result.trouble == "in doubt", note].append(result)
    for (changed, ok, is_in_doubt, note), some in sorted(alike.items())[:_NOTES_SHOWN]:
        messages = counted(len(some), "message")
        opening = f"For {messages}" if changed else f"Left {messages} alone" if ok else f"Could not {choice} {messages}"
        text = f"{f'No answer about {messages}' if is_in_doubt else opening}: {note}."
        yield Notice("note" if ok else "bad", text, () if ok else _entries(some), _subject(_entries(some)))
    if left := [result for _, some in sorted(alike.items())[_NOTES_SHOWN:] for result in some]:
        text = f"There is more to say of {counted(len(left), 'other message')}. Open each to see its copies."
        yield Notice("note", text, _entries([result for result in left if not result.ok]))


def _carry_out(choice: Choice, ids: list[str], wanted: Filter, place: Place) -> None:
    if choice == "release" and not _releases.acquire(timeout=_WAIT_SECONDS):
        entries = queries.by_ids(g.site, g.reviewer, ids, wanted)
        tell(Notice("bad", "The mail server is busy, so nothing was released. Try again in a minute.", entries))
        return
    try:
        action = Review(g.site, g.reviewer, choice, undoable=True, again=request.form.get("asked", 0.0, float))
        results = list(action.run(ids, wanted))
    finally:
        if choice == "release":
            _releases.release()
    if changed := [result for result in results if result.changed]:
        log.info("%s %s %s", printable(g.reviewer.name), FATE_OF[choice], counted(len(changed), "message"))
        tell(_success(choice, changed, "" if choice == "release" else place.url("actions.undo", moment=action.moment)))
    tell(*_notes(choice, results))


def _is_risky(choice: Choice, entry: HeldMessage) -> bool:
    return choice == "release" and entry.state == "held" and bool(entry.doubted or entry.summary.cautions)


def _must_ask(choice: Choice, ids: list[str], wanted: Filter) -> bool:
    """A tick on another page is out of sight."""
    if len(ids) > 1 or "elsewhere" in request.form:
        return True
    return any(_is_risky(choice, entry) for entry in queries.by_ids(g.site, g.reviewer, ids, wanted))


@route_for_all(views, "/act", "POST")
def act() -> Response:
    place, waiting = Place.of_request(), waiting_for(g.csrf)
    ids, groups = _selected(wanted := _wanted(place))
    choice = next((choice for choice in FATE_OF if choice == request.form.get("action")), None)
    if choice is None:
        abort(400, "Choose release, confirm or delete.")
    if not (ids or groups):
        tell(Notice("bad", "Nothing was selected, so nothing was changed."))
    elif groups or ("agreed" not in request.form and _must_ask(choice, ids, wanted)):
        # A group means what matched when the list was shown. One of them can be a good message that quotes spam.
        ids += (one for group in groups for one in queries.matching_ids(g.site, g.reviewer, group, MAX_AT_ONCE))
        # The question has an address of its own, so that the browser's Back never has a form to send again.
        waiting.question = Question(secrets.token_hex(8), choice, list(dict.fromkeys(ids))[:MAX_AT_ONCE])
        return redirect(place.url("actions.ask", question=waiting.question.name, only=wanted.only or None), 303)
    else:
        waiting.question = None
        _carry_out(choice, ids[:MAX_AT_ONCE], wanted, place)
    return redirect(place.url(), 303)


@route_for_all(views, "/ask")
def ask() -> str | Response:
    place, asked, question = Place.of_request(), time.time(), waiting_for(g.csrf).question
    if not question or question.name != request.args.get("question"):  # It has been answered.
        return redirect(place.url())
    choice, wanted = question.choice, _wanted(place)
    if not (entries := queries.by_ids(g.site, g.reviewer, question.ids, wanted)):
        tell(Notice("bad", "The selected mail is no longer held, so nothing was changed."))
        return redirect(place.url())
    kinds = defaultdict[tuple[object, ...], list[HeldMessage]](list)
    for entry in entries:
        summary, risks = entry.summary, (bool(entry.doubted), entry.summary.dangers, entry.summary.is_proved)
        kinds[_is_risky(choice, entry), summary.address, summary.name, summary.subject, risks].append(entry)
    # An odd message among many alike is seen first.
    groups = sorted(((key[0], some) for key, some in kinds.items()), key=lambda group: (not group[0], len(group[1])))
    return render_template(
        "ask.html",
        choice=choice,
        place=place,
        fields={"action": choice, "asked": asked, "only": wanted.only},
        messages=len(entries),
        is_capped=len(entries) == MAX_AT_ONCE,
        groups=groups,
    )


@route_for_all(views, "/undo", "POST")
def undo() -> Response:
    """With `held_id` only that message comes back, and with `show` it is then shown."""
    place, only = Place.of_request(), list(map(checked_id, request.args.getlist("held_id")))
    ids = review.undo(g.site, g.reviewer, request.args.get("moment", 0.0, float), only)
    entries = queries.by_ids(g.site, g.reviewer, ids)
    log.info("%s undid an action on %s", printable(g.reviewer.name), counted(len(ids), "message"))
    tell(Notice("good", f"Undone: {counted(len(ids), 'message')} held again.", entries, _subject(entries)))
    return redirect(place.url("queue.message", held_id=ids[0]) if "show" in request.args else place.url(), 303)
