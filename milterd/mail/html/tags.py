"""Cut a page into text and tags as a browser does, and read each tag's attributes."""

import re
import sys

import msgspec

from milterd.mail.html import entities
from milterd.mail.html.cascade import NO_EFFECTS, Declaration, Effects, declarations, effects
from milterd.mail.html.elements import DEFAULTS, RAW, TABLE_SECTIONS
from milterd.mail.html.syntax import SPACE, lower, price
from milterd.mail.html.values import attribute_colour
from milterd.mail.memo import remembered

# Each alternative may end at the end of the input, so a match never fails after a long scan.
_VALUE = rf"""(?:"[^"]*+"?|'[^']*+'?|[^{SPACE}>]*+)"""
_ATTRIBUTES = rf"[{SPACE}/]*+(?:[^>][^{SPACE}/>=]*+[{SPACE}]*+(?:=[{SPACE}]*+{_VALUE}|)[{SPACE}/]*+)*+"
_NAME_ENDS = rf"(?=[{SPACE}/>])"
# Inside `<!--` in a script, `<script>` makes the next `</script>` part of the text.
_UNTIL_SCRIPT = rf"(?>.*?(?=-->|</?script{_NAME_ENDS}|\Z))"
_INNER_SCRIPT = rf"<script{_NAME_ENDS}(?>.*?(?:</script{_NAME_ENDS}|(?=-->)|\Z))"
_SCRIPT_COMMENT = rf"<!(?=--){_UNTIL_SCRIPT}(?:{_INNER_SCRIPT}{_UNTIL_SCRIPT})*"
# These repeats are not possessive, since Python before 3.11.5 loses its place when such a repeat fails halfway.
_RAW_TEXT = {name: rf"[^<]*+(?:<(?!/{name}{_NAME_ENDS})[^<]*+)*" for name in RAW}
_RAW_TEXT["script"] = rf"[^<]*+(?:(?:{_SCRIPT_COMMENT}|<(?!/script{_NAME_ENDS}))[^<]*+)*"
_RAW_ELEMENT = "|".join(rf"{name}{_NAME_ENDS}{_ATTRIBUTES}>?{_RAW_TEXT[name]}(?:</{_ATTRIBUTES}>?|)" for name in RAW)
_TAG = re.compile(
    rf"<(/[a-zA-Z]++>|(?=[sStTxXiInNpP][tTcCiIeEmMfFoOlL][yYrRtTxXpPeEfFaAsS])(?ai:{_RAW_ELEMENT}|plaintext{_NAME_ENDS}.*+)"
    rf"|/?[a-zA-Z][^{SPACE}/>]*+(?:>|{_ATTRIBUTES}>?)"
    r"|!--(?:-?>|.*?(?:--!?>|\Z))|[!?/][^>]*+>?)",
    re.DOTALL,
)
_OPENING = re.compile(rf"(/?)([a-zA-Z][^{SPACE}/>]*+)({_ATTRIBUTES})>?")
_ATTRIBUTE = re.compile(
    rf"""([^{SPACE}/][^{SPACE}/=]*+)[{SPACE}]*+(?:=[{SPACE}]*+(?:"([^"]*+)"?|'([^']*+)'?|([^{SPACE}]*+)))?"""
)
_CLASS = re.compile(rf"[^{SPACE}]+")
_END_TAG = re.compile(r"</[a-zA-Z][^<]*+\Z")
_ANY_TAG = re.compile(r"<[^<>]*+>")
_MAX_DROPPED_TAGS = 1000
_HAS_BACKGROUND = {"body", "table", "tr", "td", "th", "marquee", *TABLE_SECTIONS}
_STYLING = {"style", "href", "hidden", "popover", "open", "color", "size", "text", "bgcolor", "background"}
_NOTHING: dict[str, str] = {}


class Tag(msgspec.Struct, frozen=True, gc=False, eq=False):
    name: str
    """It is "" for a comment and for all else that makes no element."""
    is_end: bool = False
    cost: int = 1
    attributes: dict[str, str] = _NOTHING
    hints: tuple[Declaration, ...] = ()
    """From the kind of element and its presentational attributes. Any rule overrides them."""
    inline: tuple[Declaration, ...] = ()
    effects: Effects = NO_EFFECTS
    """What the hints and the inline style come to where no rule applies."""
    content: str = ""
    """The text of a comment, or of an element in which tags mean nothing."""
    closes_itself: bool = False

    def classes(self) -> list[str]:
        return _CLASS.findall(self.attributes["class"]) if "class" in self.attributes else []


def split(page: str, most_tags: int) -> list[str]:
    """Return text and tags by turns, each tag without its "<". The last text holds any tags past the limit."""
    return _TAG.split(page, most_tags)


def without_tags(markup: str) -> str:
    """Roughly, for markup whose text is doubtful in any case."""
    return _ANY_TAG.sub(" ", markup, _MAX_DROPPED_TAGS)


def _presentation(name: str, attributes: dict[str, str]) -> str:
    """Return the CSS that an element's attributes stand for."""
    style = ""
    if name == "a":
        style = "color:linktext;" if "href" in attributes else ""
    elif name == "font":
        style = f"color:{attribute_colour(attributes.get('color', ''))};"
        if attributes.get("size", "").lstrip(" +-")[:1].isdigit():
            style += "font-size:medium;"
    elif name in _HAS_BACKGROUND:
        style = f"background-color:{attribute_colour(attributes.get('bgcolor', ''))};"
        if attributes.get("background"):
            style += "background-image:url();"
        if name == "body":
            style += f"color:{attribute_colour(attributes.get('text', ''))};"
    elif name == "dialog" and "open" in attributes:
        return "display:none" if "hidden" in attributes else "display:block"
    if lower(attributes.get("hidden", "")) == "until-found":
        return style + "content-visibility:hidden"
    if "popover" in attributes:
        return style + "display:none;position:fixed;color:black;background:white"
    return style + "display:none" if "hidden" in attributes else style


def start_tag(name: str, attributes: dict[str, str], cost: int = 1, content: str = "", closes: bool = False) -> Tag:
    hints = DEFAULTS.get(name, ())
    if _STYLING.isdisjoint(attributes):
        return Tag(name, False, cost, attributes, hints, (), _DEFAULT_EFFECTS.get(name, NO_EFFECTS), content, closes)
    hints += declarations(_presentation(name, attributes))
    inline = declarations(attributes["style"]) if "style" in attributes else ()
    return Tag(name, False, cost, attributes, hints, inline, effects(hints + inline), content, closes)


_DEFAULT_EFFECTS = {name: effects(hints) for name, hints in DEFAULTS.items()}


def tag_price(source: str) -> int:
    opening = _OPENING.match(source)
    return price(opening[0]) if opening else 1


@remembered
def read_tag(source: str) -> Tag:
    opening = _OPENING.match(source)
    if not opening:
        return Tag("", content=source)
    slash, name, written = opening.groups()
    name = sys.intern(lower(name)) if len(name) < 12 else lower(name)
    if slash:
        return Tag(name, True, 2)
    attributes, bare = {}, ""
    for key, double, single, bare in _ATTRIBUTE.findall(written):
        if (key := lower(key)) not in attributes:  # Of attributes with one name, the first counts.
            value = double or single or bare
            attributes[key] = entities.in_attribute(value) if "&" in value else value
    content = source[opening.end() :]
    if content:
        content = _END_TAG.sub("", content)
    return start_tag(name, attributes, price(opening[0]), content, written.endswith("/") and not bare.endswith("/"))
