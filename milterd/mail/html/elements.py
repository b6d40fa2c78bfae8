"""What HTML says of how an element looks, by its kind and its attributes, before any style applies."""

from turbohtml import Element, Namespace

from milterd.mail.html.cascade import DRAWN, IN_DOUBT, Declarations, declarations
from milterd.mail.html.syntax import lower
from milterd.mail.html.values import HIDDEN, attribute_colour

PRESENTATIONAL = "[color],[bgcolor],[background],[text],[hidden],[popover]"
"""The attributes that stand for CSS, less the size of a font, which is very common and can hide nothing."""

_STYLES = {
    "display:block": "address article aside blockquote body br caption center dd details dialog dir div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr html legend li listing main menu nav ol optgroup "
    "option p plaintext pre search section summary ul xmp",
    "display:table": "table tbody td tfoot th thead tr",
    "display:none": "datalist head iframe noembed noframes rp script style template title",
    "display:inline-block": "button marquee select textarea",
    "color:linktext": "a",
    "color:black;background:buttonface;font-size:small": "button",
    "color:black;background:yellow": "mark",
    "padding:1px": "button fieldset",
    "font-size:smaller": "small sub sup h5 h6",
    "font-size:larger": "big h3",
    "font-size:1.5em": "h2",
    "font-size:2em": "h1",
}
# Mail programs differ on these, or show their text only after a click or in place of what they cannot play.
# Even where a style reveals one of the last five, it may lie in the hidden head of the page.
_IN_DOUBT = "audio canvas details dialog math meter noscript object option progress select svg textarea video "
_IN_DOUBT += "noembed noframes script style title"
_HAS_BACKGROUND = ("body", "table", "tr", "td", "th", "marquee", "tbody", "thead", "tfoot")

DEFAULTS: dict[str, Declarations] = dict.fromkeys(_IN_DOUBT.split(), IN_DOUBT)
DEFAULTS |= dict.fromkeys(("iframe", "template"), ((True, DRAWN, HIDDEN, True),))
for _style, _names in _STYLES.items():
    DEFAULTS |= {name: DEFAULTS.get(name, ()) + declarations(_style) for name in _names.split()}
UNDISPLAYED = set(_STYLES["display:none"].split())
BLOCKS = f"{_STYLES['display:block']} {_STYLES['display:table']}".split()


def presentation(element: Element) -> str:
    """Return the CSS that an element's attributes stand for."""
    style, tag, value = "", element.tag, element.attr
    if tag == "font":
        style = f"color:{attribute_colour(value('color') or '')};"
        style += "font-size:medium;" if (value("size") or "").lstrip(" +-")[:1].isdigit() else ""
    elif tag in _HAS_BACKGROUND:
        style = f"background-color:{attribute_colour(value('bgcolor') or '')};"
        style += "background-image:url();" if value("background") else ""
        style += f"color:{attribute_colour(value('text') or '')};" if tag == "body" else ""
    elif element.namespace is not Namespace.HTML:
        return ""
    if lower((hidden := value("hidden")) or "") == "until-found" or value("popover") is not None:
        return style + "all:unset"  # This leaves the element in doubt.
    return style if hidden is None else style + "display:none"
