"""CSS selectors: reading them, and telling whether an element matches. Input is masked."""

import re
from collections.abc import Callable

import msgspec
from tinycss2.nth import parse_nth

from milterd.mail.budget import Budget
from milterd.mail.caching import cached
from milterd.mail.html.cascade import ALWAYS, ELSEWHERE, NEVER, PERHAPS
from milterd.mail.html.syntax import SPACE, comma_separated, lower, unmasked
from milterd.mail.html.tags import Tag

UNKNOWN_SPECIFICITY = 1 << 40
_ID, _CLASS, _TYPE = 1 << 20, 1 << 10, 1
_MAX_COMPOUNDS = 30

_NAME = r"(?:--|-?[a-zA-Z_\x80-\U0010ffff])[-\w\x80-\U0010ffff]*+"
_BRACKETS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*\))*\)"
_PIECE = re.compile(
    rf"[{SPACE}]*+(?P<combinator>[>+~])[{SPACE}]*+|(?P<space>[{SPACE}]++)|(?:\*\|)?(?P<type>\*|{_NAME})"
    rf"|(?P<name>[.#]{_NAME})|\[(?P<attribute>[^]]*+)\]|(?P<pseudo>::?{_NAME}(?:{_BRACKETS})?|&)|(?P<invalid>.)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(rf' *({_NAME}) *(?:([~|^$*]?=) *(?:"([^"]*)"|({_NAME})) *([iI])? *)?')
_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "=": str.__eq__,
    "~=": lambda value, wanted: wanted in value.split(),
    "|=": lambda value, wanted: f"{value}-".startswith(f"{wanted}-"),
    "^=": lambda value, wanted: bool(wanted) and value.startswith(wanted),
    "$=": lambda value, wanted: bool(wanted) and value.endswith(wanted),
    "*=": lambda value, wanted: bool(wanted) and wanted in value,
}
_ON_INTERACTION = {"hover", "active", "focus", "focus-within", "focus-visible", "visited", "target"}
_PSEUDO_ELEMENTS = {":before", ":after", "::before", "::after", "::marker", "::selection", "::placeholder"}
_POSITION = re.compile(r"(first|last|only|nth|nth-last)-(child|of-type)")


class Place(msgspec.Struct, gc=False):
    """Where an element stands in the tree."""

    tag: Tag
    parent: "Place | None"
    previous: "Place | None"
    names: list[str]
    """Those of its parent's child elements."""
    number: int
    """Its index among them."""


Test = Callable[[Place, Budget], int]
"""Returns NEVER, ELSEWHERE, PERHAPS or ALWAYS."""


class Compound(msgspec.Struct, frozen=True):
    """What a selector asks of one element."""

    combinator: str
    """How the element of the compound before it stands to its own."""
    names: frozenset[str]
    """Its type, ".class" and "#id", as written."""
    keys: frozenset[str]
    """The same in lower case."""
    tests: tuple[Test, ...]


class Selector(msgspec.Struct, frozen=True):
    compounds: tuple[Compound, ...]
    specificity: int
    keys: frozenset[str]
    """A page that lacks one of these has no element that matches."""
    when: int
    """The most that it can come to: with `:hover` it holds only ELSEWHERE, and with what we do not know, PERHAPS."""
    is_known: bool
    """If not, a browser may refuse it, and with it the whole rule."""


def _attribute_test(text: str) -> Test | None:
    if not (found := _ATTRIBUTE.fullmatch(text.replace("\n", " "))):
        return None
    name, wanted = lower(unmasked(found[1])), unmasked(found[3] or found[4] or "")
    compare = _COMPARISONS.get(found[2], lambda value, wanted: True)

    def test(place: Place, budget: Budget) -> int:
        if (value := place.tag.attributes.get(name)) is None:
            return NEVER
        budget.spend(1 + len(value) * (1 + len(wanted) // 8) // 32)
        if compare(value, wanted):
            return ALWAYS
        # Case matters for some attributes and not for others.
        return NEVER if not compare(value.lower(), wanted.lower()) else ALWAYS if found[5] else PERHAPS

    return test


def _position_test(end: str, of_type: bool, argument: str) -> Test | None:
    formula = (0, 1)
    if end.startswith("nth"):
        try:
            formula = parse_nth(argument[:20])
        except (StopIteration, AttributeError):  # tinycss2 raises these on a formula that stops short.
            return None
    if not formula:
        return None
    step, first = formula

    def test(place: Place, budget: Budget) -> int:
        before, after = place.number, len(place.names) - 1 - place.number
        if of_type:
            budget.spend(len(place.names) // 32)
            before = place.names[: place.number].count(place.tag.name)
            after = place.names.count(place.tag.name) - 1 - before
        past_first = 1 - first + (before + after if end == "only" else after if end.endswith("last") else before)
        return ALWAYS if (past_first % step == 0 and past_first * step >= 0 if step else past_first == 0) else NEVER

    return test


def _any_of_test(selectors: tuple[Selector, ...], is_negated: bool) -> Test:
    def test(place: Place, budget: Budget) -> int:
        found = max([min(selector.when, matches(selector.compounds, place, budget)) for selector in selectors])
        return (ALWAYS, ALWAYS, PERHAPS, NEVER)[found] if is_negated else found

    return test


def _is_pseudo_element(text: str) -> bool:
    return lower(text) in _PSEUDO_ELEMENTS or text.startswith("::-webkit-")


def _pseudo_test(text: str) -> tuple[Test | int | None, int]:
    """Return the test for a pseudo-class (or its fixed result, or None if we do not know it) and its specificity."""
    written, bracket, argument = text.lstrip(":").partition("(")
    name, argument = lower(written), argument[:-1]
    if _is_pseudo_element(text):  # It styles something other than the text.
        return NEVER, _TYPE
    if position := _POSITION.fullmatch(name):
        return _position_test(position[1], position[2] == "of-type", argument), _CLASS
    if bracket:
        inner = read_selectors(argument) if name in ("not", "is", "where") else ()
        if not inner or not all(selector.is_known for selector in inner):
            return None, 0
        specificity = 0 if name == "where" else max(selector.specificity for selector in inner)
        return _any_of_test(inner, name == "not"), specificity
    if name in _ON_INTERACTION:
        return ELSEWHERE, _CLASS
    if name == "root":
        return lambda place, _: NEVER if place.parent else ALWAYS, _CLASS
    return None, 0


def _selector(text: str) -> Selector | None:
    compounds: list[Compound] = []
    names: list[str] = []
    tests: list[Test] = []
    combinator, specificity, is_known, is_empty = "", 0, True, True
    follows_pseudo_element, when = False, ALWAYS
    for piece in _PIECE.finditer(text.strip(SPACE) + " "):
        kind = piece.lastgroup or ""
        if kind in ("combinator", "space"):
            if is_empty:
                return None
            compounds.append(Compound(combinator, frozenset(names), frozenset(map(lower, names)), tuple(tests)))
            names, tests, combinator, is_empty = [], [], piece["combinator"] or " ", True
            continue
        if kind == "invalid" or (kind == "type" and not is_empty):
            return None
        is_empty = False
        is_known &= not follows_pseudo_element
        follows_pseudo_element = kind == "pseudo" and _is_pseudo_element(piece[kind])
        if kind == "pseudo" and lower(piece[kind]) in (":link", ":any-link"):
            names.append(":link")
            specificity += _CLASS
        elif kind == "name":
            names.append(unmasked(piece[kind]))
            specificity += _ID if piece[kind][0] == "#" else _CLASS
        elif kind == "type":
            names += [] if piece[kind] == "*" else [lower(unmasked(piece[kind]))]
            specificity += _TYPE * (piece[kind] != "*")
        else:
            test, weight = _pseudo_test(piece[kind]) if kind == "pseudo" else (_attribute_test(piece[kind]), _CLASS)
            if test is None:
                test, weight, is_known = PERHAPS, UNKNOWN_SPECIFICITY, False
            if isinstance(test, int):
                when = min(when, test)
            else:
                tests.append(test)
            specificity += weight
    if combinator != " ":
        return None
    keys = frozenset().union(*[compound.keys for compound in compounds])
    return Selector(
        tuple(compounds[-_MAX_COMPOUNDS:]), specificity, keys, when, is_known and len(compounds) <= _MAX_COMPOUNDS
    )


@cached
def read_selectors(text: str) -> tuple[Selector, ...]:
    """Read a list of selectors. If one is invalid, a browser drops them all."""
    selectors = [_selector(item) for item in comma_separated(text)]
    return () if None in selectors else tuple(filter(None, selectors))


def matches_names(compound: Compound, tag: Tag) -> int:
    # In a page that has no modern DOCTYPE, the case of classes and ids does not matter.
    return ALWAYS if compound.names <= tag.names else PERHAPS if compound.keys <= tag.keys else NEVER


def _matches_compound(compound: Compound, place: Place, budget: Budget) -> int:
    budget.spend(1 + len(compound.tests) + len(compound.keys) // 16)
    result = matches_names(compound, place.tag)
    for test in compound.tests:
        result = result and min(result, test(place, budget))
    return result


def matches(compounds: tuple[Compound, ...], place: Place, budget: Budget) -> int:
    """Tell whether the element at a place matches a selector."""
    result = _matches_compound(compounds[-1], place, budget)
    return min(result, _matches_before(compounds, len(compounds) - 1, place, budget)) if result else NEVER


def _matches_before(compounds: tuple[Compound, ...], at: int, place: Place, budget: Budget) -> int:
    """Given that the compound `at` matches at a place, tell whether those before it match where they must."""
    if not at:
        return ALWAYS
    combinator, wanted = compounds[at].combinator, compounds[at - 1]
    is_upward, is_adjacent = combinator in " >", combinator in ">+"
    best, passed = NEVER, 0
    other = place.parent if is_upward else place.previous
    while other:
        if wanted.keys <= other.tag.keys and (here := _matches_compound(wanted, other, budget)):
            best = max(best, min(here, _matches_before(compounds, at - 1, other, budget)))
            # What fails for the nearest ancestor that fits must fail for those above it too.
            if best == ALWAYS or (here == ALWAYS and combinator == wanted.combinator == " "):
                break
        if is_adjacent:
            break
        other = other.parent if is_upward else other.previous
        passed += 1
    budget.spend(passed * (1 + len(wanted.keys) // 8) // 8)
    return best
