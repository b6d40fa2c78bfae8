"""Cut a page into text and tags as a browser does, and read each tag's attributes."""

import re

import msgspec

from milterd.mail.caching import cached, cached_large
from milterd.mail.html import entities
from milterd.mail.html.cascade import Declaration, declarations
from milterd.mail.html.elements import DEFAULTS, FORMATTING, RAW, TABLE_SECTIONS
from milterd.mail.html.style import Effects, effects
from milterd.mail.html.syntax import SPACE, lower, price
from milterd.mail.html.values import attribute_colour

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
_NAME = re.compile(rf"/?([a-zA-Z][^{SPACE}/>]*+)")
_OPENING = re.compile(rf"{_NAME.pattern}{_ATTRIBUTES}>?")
_ATTRIBUTE = re.compile(
    rf""" ?([^{SPACE}/][^{SPACE}/=]*+)[{SPACE}]*+(?:=[{SPACE}]*+(?:"([^"]*+)"?|'([^']*+)'?|([^{SPACE}]*+)))?"""
)
_CLASS = re.compile(rf"[^{SPACE}]+")
_END_TAGS = {name: re.compile(rf"</{name}{_NAME_ENDS}[^<]*+\Z", re.IGNORECASE) for name in RAW}
_ANY_TAG = re.compile(r"<[^<>]*+>")
_HAS_BACKGROUND = {"body", "table", "tr", "td", "th", "marquee", *TABLE_SECTIONS}
_KNOWN_NAMES = {name: name for name in (*DEFAULTS, *FORMATTING, "span", "img")}
_HAS_CONTENT = {*RAW, "plaintext"}
_PRESENTATIONAL = {"href", "hidden", "popover", "open", "color", "size", "text", "bgcolor", "background"}
_presentational_declarations = cached(declarations)


class Look(msgspec.Struct, frozen=True, gc=False, eq=False):
    """What a tag says of its element's looks. Many tags share one."""

    key: str
    hints: tuple[Declaration, ...]
    """From the kind of element and its presentational attributes. Any rule overrides them."""
    inline: tuple[Declaration, ...]
    effects: Effects | None
    """What the two come to where no rule applies."""
    cost: int


class Tag(msgspec.Struct, frozen=True, gc=False, eq=False):
    name: str
    """It is "" for a comment and for all else that makes no element."""
    is_end: bool = False
    cost: int = 1
    attributes: dict[str, str] = {}
    look: Look = Look("", (), (), None, 0)
    names: frozenset[str] = frozenset()
    """The simple selectors that name it: its type, ".class", "#id" and ":link"."""
    keys: frozenset[str] = frozenset()
    """The same in lower case."""
    content: str = ""
    """The text of a comment, or of an element in which tags mean nothing."""
    closes_itself: bool = False


def split(page: str, most_tags: int) -> list[str]:
    """Return text and tags by turns, each tag without its "<". The last text holds any tags past the limit."""
    return _TAG.split(page, most_tags)


def without_tags(markup: str) -> str:
    """Roughly, for markup whose text is doubtful in any case."""
    return _ANY_TAG.sub(" ", markup)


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
        return style + "display:none;position:fixed;padding:1px;color:black;background:white"
    return style + "display:none" if "hidden" in attributes else style


@cached_large
def _look(key: str) -> Look:
    name, presentation, style = key.split("\0")
    hints = DEFAULTS.get(name, ()) + _presentational_declarations(presentation)
    inline = declarations(style) if style else ()
    return Look(key, hints, inline, effects(hints + inline), price(key) + len(inline) // 2)


@cached
def _names(key: str) -> tuple[frozenset[str], frozenset[str]]:
    name, link, classes, identifier = key.split("\0")
    names = frozenset(
        [
            name,
            link or name,
            "#" + identifier if identifier else name,
            *["." + word for word in _CLASS.findall(classes)],
        ]
    )
    return names, names if key.islower() else frozenset(map(lower, names))


def start_tag(name: str, attributes: dict[str, str], cost: int = 1, content: str = "", closes: bool = False) -> Tag:
    value = attributes.get
    presentation = "" if _PRESENTATIONAL.isdisjoint(attributes) else _presentation(name, attributes)
    look = _look(f"{name}\0{presentation}\0{value('style', '')}")
    classes, link = value("class", ""), ":link" if name == "a" and "href" in attributes else ""
    names, keys = _names(f"{name}\0{link}\0{classes}\0{value('id', '')}")
    return Tag(name, False, cost + look.cost + len(classes) // 4, attributes, look, names, keys, content, closes)


def tag_price(source: str) -> int:
    """Return about the most that `read_tag` can cost, which it is much quicker to work out."""
    opening = _OPENING.match(source)
    return price(opening[0]) if opening else 1


@cached
def _element_name(written: str) -> str:
    name = lower(written)
    return _KNOWN_NAMES.get(name, name)  # Strings are compared fastest with themselves.


@cached_large
def read_tag(source: str) -> Tag:
    opening = _NAME.match(source)
    if not opening:
        return Tag("", content=source)
    name = _element_name(opening[1])
    if source[0] == "/":
        return Tag(name, True, 2)
    content = ""
    if name in _HAS_CONTENT and (whole := _OPENING.match(source)):
        source, content = whole[0], source[whole.end() :]
        content = _END_TAGS[name].sub("", content) if name in _END_TAGS else content
    written = _ATTRIBUTE.findall(source, opening.end(), len(source) - 1)
    attributes = {}
    for key, double, single, bare in reversed(written):  # Of attributes with one name, the first counts.
        value = double or single or bare
        attributes[key.lower()] = entities.in_attribute(value) if "&" in value else value
    cost = 2 + len(written) + len(source) // 32 + (2 * source.count("&") if "&" in source else 0)
    closes_itself = source.endswith("/>") and not (written and written[-1][3].endswith("/"))
    return start_tag(name, attributes, cost, content, closes_itself)
