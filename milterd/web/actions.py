"""Acting on held mail: what was chosen, the question before acting on many, and what to say afterwards."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator

from flask import Blueprint, abort, g, redirect, render_template, request
from werkzeug.wrappers import Response

from milterd.quarantine import queries, review
from milterd.quarantine.kinds import kinds
from milterd.quarantine.queries import Selection
from milterd.quarantine.review import FATE_OF, LABEL_OF, Choice, Done, Result
from milterd.text import counted, printable
from milterd.web.access import route_for_all
from milterd.web.notices import Notice, notices
from milterd.web.place import Place
from milterd.web.senders import rules_in_force

log = logging.getLogger(__name__)
views = Blueprint("actions", __name__)

MAX_AT_ONCE = 2000
_NOTES_SHOWN = 5
MAX_RELEASES = 6
"""Each release keeps one of the server's threads, and a hung mail server must not get them all."""
_WAIT_SECONDS = 2
_releases = threading.Semaphore(MAX_RELEASES)


def _selection(place: Place) -> Selection:
    """A group, or "All", means what matched when the list was shown, less the rows whose ticks were taken off."""
    form = request.form
    wanted = place.filter._replace(up_to=form.get("up_to", ""))
    if "agreed" in form:
        return Selection(ids=tuple(" ".join(form.getlist("ids")).split()), wanted=wanted)
    if "row_id" in request.args or "row_family" in request.args:  # A row's own button pays no heed to ticks.
        ids, families = request.args.getlist("row_id"), request.args.getlist("row_family")
    else:
        ids, families = form.getlist("id"), form.getlist("family")
        if "all" in form:
            # Without script, ticking "All" does not tick the rows, so no tick at all means that none was taken off.
            unticked = {
                kind: tuple(set(form.getlist(f"shown_{kind}")) - set(form.getlist(kind))) if ids or families else ()
                for kind in ("id", "family")
            }
            return Selection(
                everything=True, except_ids=unticked["id"], except_families=unticked["family"], wanted=wanted
            )
    return Selection(ids=tuple(ids), families=tuple(families), wanted=wanted)


def _only_subject(results: list[Result]) -> str:
    """A result that changed nothing may be for a message that could not be looked up."""
    if len(results) > 1:
        return ""
    return results[0].subject or ("(no subject)" if results[0].changed else "")


def _success(choice: Choice, changed: list[Result], undo: str) -> Notice:
    learned, first = sum(result.learned for result in changed), changed[0]
    text = f"{FATE_OF[choice].title()} {counted(len(changed), 'message')}"
    if g.link:
        text += " to your mailbox" if choice == "release" else ""
    elif learned:
        text += f", and learned {'it' if len(changed) == 1 else f'{learned:,}'} as {LABEL_OF[choice]}"
    notice = Notice(True, text + ".", _only_subject(changed), undo)
    if choice == "release" and len(changed) == 1:
        rules = rules_in_force(first.author_address, first.recipients)
        if not all(rule and rule.kind == "allow" for rule in rules):
            return notice._replace(sender=first.author_address, recipients=tuple(first.recipients))
    return notice


def _note(result: Result) -> str:
    """A fault's note names the site's files and servers, so for a recipient it goes to the log instead."""
    if not (g.link and result.note) or result.note.startswith("already "):
        return result.note
    log.warning("%s, for %s: %s", result.id, printable(g.reviewer.name), printable(result.note))
    return "" if result.ok else "try again later, or ask your mail admin"


def _notes(verb: str, results: list[Result]) -> Iterator[Notice]:
    """Messages with the same note share a notice. What was not done comes first."""
    alike = defaultdict[tuple[bool, bool, str], list[Result]](list)
    for result in results:
        if note := _note(result):
            alike[result.changed, result.ok, note].append(result)
    for (changed, ok, note), some in sorted(alike.items())[:_NOTES_SHOWN]:
        opening = "Could not {verb} {messages}" if not ok else "For {messages}" if changed else "Left {messages} alone"
        text = f"{opening.format(verb=verb, messages=counted(len(some), 'message'))}: {note}."
        yield Notice(ok and changed, text, _only_subject(some))


def _report(choice: Choice, done: Done) -> None:
    changed = [result for result in done.results if result.changed]
    if changed:
        log.info("%s %s %s", printable(g.reviewer.name), FATE_OF[choice], counted(len(changed), "message"))
        notices().add(_success(choice, changed, done.undo))
    notices().add(*_notes(choice, done.results))


def _carry_out(choice: Choice, selection: Selection) -> None:
    if choice == "release" and not _releases.acquire(timeout=_WAIT_SECONDS):
        notices().add(Notice(False, "The mail server is busy, so nothing was released. Try again in a minute."))
        return
    try:
        _report(choice, review.act(g.site, g.reviewer, choice, selection, undoable=True, limit=MAX_AT_ONCE))
    finally:
        if choice == "release":
            _releases.release()


@route_for_all(views, "/act", "POST")
def act() -> str | Response:
    place = Place.of_request()
    choice = next((choice for choice in FATE_OF if choice == request.form.get("action")), None)
    if choice is None:
        abort(400, "Choose release, confirm or delete.")
    selection = _selection(place)
    is_open_ended = selection.everything or selection.families
    if not (is_open_ended or selection.ids):
        notices().add(Notice(False, "Nothing was selected, so nothing was changed."))
    elif not is_open_ended and (len(selection.ids) == 1 or "agreed" in request.form):
        _carry_out(choice, selection)
    elif entries := queries.selected(g.site, g.reviewer, selection, MAX_AT_ONCE):
        # A near copy can be a good message that quotes spam, so the person first sees who sent what.
        return render_template(
            "ask.html",
            choice=choice,
            place=place,
            messages=len(entries),
            is_capped=len(entries) == MAX_AT_ONCE,
            kinds=kinds(entries),
        )
    else:
        notices().add(Notice(False, "The selected mail is no longer held, so nothing was changed."))
    return redirect(place.url(), 303)


@route_for_all(views, "/undo", "POST")
def undo() -> Response:
    token = request.form.get("undo", "")
    results = review.undo(g.site, g.reviewer, token)
    notices().forget_undo(token)
    if changed := [result for result in results if result.changed]:
        log.info("%s undid an action on %s", printable(g.reviewer.name), counted(len(changed), "message"))
        notices().add(Notice(True, f"Undone: {counted(len(changed), 'message')} held again.", _only_subject(changed)))
    notices().add(*_notes("bring back", results))
    return redirect(Place.of_request().url(), 303)
