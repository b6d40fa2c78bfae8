"""What HTML says of each kind of element: how it looks unless styled, and how it nests."""

import sys

from milterd.mail.html.cascade import UNKNOWN, Declaration, declarations
from milterd.mail.html.properties import DRAWN, TABLE_QUIRK
from milterd.mail.html.values import HIDDEN


def _names(listed: str) -> frozenset[str]:
    return frozenset(map(sys.intern, listed.split()))


HEADINGS = _names("h1 h2 h3 h4 h5 h6")
BLOCKS = HEADINGS | _names(
    "address article aside blockquote center details dialog dir div dl fieldset figcaption figure footer header hgroup "
    "listing main menu nav ol p pre search section summary ul"
)
"""These end an open paragraph."""
FORMATTING = _names("a b big code em font i nobr s small strike strong tt u")
"""These go on in the next block if they are not closed."""
VOID = _names("area base basefont bgsound br embed hr image img input keygen link meta param source track wbr")
RAW = ("style", "script", "title", "textarea", "xmp", "iframe", "noembed", "noframes", "noscript")
"""These hold text in which tags mean nothing."""
HEAD = _names("base basefont bgsound link meta noframes script style template title")
TABLE_SECTIONS = _names("tbody thead tfoot")
TABLE_PARTS = TABLE_SECTIONS | _names("caption col colgroup td th tr")
HOLDS_NO_TEXT = TABLE_SECTIONS | _names("table tr colgroup")
ENCLOSING = _names("applet caption marquee object td template th")
"""Formatting from outside does not go on inside these."""
FOREIGN = "foreign "
"""This is put before the name of an element of SVG or MathML, which HTML's rules for that name do not touch."""
HOLDS_HTML = frozenset(FOREIGN + name for name in _names("foreignobject desc title mi mo mn ms mtext"))
"""Inside these, SVG and MathML give way to HTML again."""
SCOPE = ENCLOSING | HOLDS_HTML | _names("html table select")
"""An end tag does not reach past these."""
SPECIAL = (BLOCKS - {"dialog"}) | SCOPE | TABLE_PARTS | _names("body button dd dt form li")
ENDS_FOREIGN = HEADINGS | _names(
    "b big blockquote body br center code dd div dl dt em embed head hr i img li listing menu meta nobr ol p pre ruby "
    "s small span strong strike sub sup table tt u ul var"
)

_STYLES = {
    "display:block": BLOCKS | _names("html body br caption dd dt form hr legend li optgroup option plaintext xmp"),
    "display:table": TABLE_SECTIONS | _names("table td th tr"),
    "display:none": _names("datalist dialog head iframe noembed noframes rp script style template title"),
    "display:inline-block": _names("button marquee select textarea"),
    "white-space:pre": _names("listing plaintext pre textarea xmp"),
    "color:black;background:buttonface;font-size:small": _names("button select textarea"),
    "color:black;background:white;position:absolute": _names("dialog"),
    "color:black;background:yellow": _names("mark"),
    "padding:1px": _names("button dialog fieldset"),
    "font-size:smaller": _names("small sub sup h5 h6"),
    "font-size:larger": _names("big h3"),
    "font-size:1.5em": _names("h2"),
    "font-size:2em": _names("h1"),
}
# Mail programs differ on these, or show their text only after a click or in place of what they cannot play.
# Even where a style reveals one of the last five, it may lie in the hidden head of the page.
_IN_DOUBT = _names(
    "audio canvas details math meter noscript object option progress select svg textarea video "
    "noembed noframes script style title"
)
_NEVER_DRAWN = _names("iframe template")

DEFAULTS: dict[str, tuple[Declaration, ...]] = {
    **dict.fromkeys(_IN_DOUBT, (Declaration(False, DRAWN, UNKNOWN),)),
    **dict.fromkeys(_NEVER_DRAWN, (Declaration(False, DRAWN, frozenset([HIDDEN])),)),
}
for _style, _styled in _STYLES.items():
    for _name in _styled:
        DEFAULTS[_name] = DEFAULTS.get(_name, ()) + declarations(_style)
DEFAULTS["table"] += tuple(Declaration(False, name, frozenset([TABLE_QUIRK])) for name in ("color", "font-size"))
