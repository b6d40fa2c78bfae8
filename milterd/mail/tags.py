"""One HTML tag: its name, whether it parts words, and what it says of its element's looks."""

import re

import msgspec

from milterd.mail.css import Declaration, Effects, Sheet, declarations, effects
from milterd.mail.memo import remembered

_BLOCKS = {
    *("address", "article", "blockquote", "body", "br", "center", "dd", "div", "dl", "dt", "footer", "form", "header"),
    *("h1", "h2", "h3", "h4", "h5", "h6", "hr", "li", "ol", "option", "p", "pre", "section", "table", "td", "th"),
    *("tr", "ul"),
}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
_MAX_NAME = 40  # It is copied for each of a tag's classes.
_NAME = re.compile(r"(/?)((style|script|title)\b|[a-z][^ \t\n\f\r/>]*)")
_ATTRIBUTE = re.compile(r"""([^\s=/]+)(?:\s*=\s*(?:"([^"]*)"?|'([^']*)'?|(\S*)))?""")
_AS_PROPERTY = {"color": "color", "text": "color", "bgcolor": "background-color"}
_LINK_COLOUR, _NORMAL_SIZE = declarations("color:linktext"), declarations("font-size:medium")
_HIDDEN, _ON_IMAGE = declarations("display:none"), declarations("background:url()")


class Tag(msgspec.Struct, frozen=True, gc=False):
    gap: str = ""
    opens: str = ""
    closes: str = ""
    """Neither is set for a comment, or for an element that shows no text."""
    effects: Effects = ()
    selectors: tuple[str, ...] = ()
    """All that name it."""
    hints: tuple[Declaration, ...] = ()
    """From presentational attributes, which any rule overrides."""
    inline: tuple[Declaration, ...] = ()
    rules: str = ""
    """Of a style element."""

    def under(self, sheet: Sheet) -> "Tag":
        if ruled := self.opens and sheet.matching(self.selectors):
            return Tag(self.gap, self.opens, "", effects(self.opens, (*self.hints, *ruled, *self.inline)))
        return self


def _opening(name: str, gap: str, attributes: str) -> Tag:
    hints = _LINK_COLOUR if name == "a" else ()
    inline: tuple[Declaration, ...] = ()
    selectors = ["*", name]
    # Of attributes with one name, the first counts.
    values = {key: double or single or bare for key, double, single, bare in reversed(_ATTRIBUTE.findall(attributes))}
    for attribute, value in values.items():
        if attribute == "style":
            inline = declarations(value)
        elif attribute in _AS_PROPERTY and (attribute != "text" or name == "body"):
            hints += declarations(f"{_AS_PROPERTY[attribute]}:{value[:40].partition(';')[0].partition('!')[0]}")
        elif attribute == "size" and name == "font":
            hints += _NORMAL_SIZE
        elif attribute == "hidden":
            hints += _HIDDEN
        elif attribute == "background" and value:
            hints += _ON_IMAGE
        elif attribute in ("class", "id"):
            mark = "." if attribute == "class" else "#"
            selectors += [tag + mark + word for tag in ("", name[:_MAX_NAME]) for word in value.split()]
    found = hints + inline
    return Tag(gap, name, "", effects(name, found) if found else (), tuple(selectors), hints, inline)


_NOTHING, _LINK = Tag(), _opening("a", "", "")


def _may_style(tag: str) -> bool:
    """Most attributes are of links, images and sizes, and this is many times quicker than reading them."""
    if "color" in tag or "style" in tag or "class" in tag or "size" in tag or "id=" in tag or "id " in tag:
        return True
    return "background" in tag or "hidden" in tag or "text" in tag or "id\n" in tag or "id\t" in tag


@remembered
def read_tag(source: str) -> Tag:
    """`source` is all that follows the "<". For style, script and title, that includes the content."""
    source = source.lower()
    start = _NAME.match(source)
    if not start:
        return _NOTHING
    slash, name, unshown = start.groups()
    if unshown == "style" and not slash:
        attributes, _, rules = source.partition("</")[0].partition(">")
        return Tag(rules=f"@media {attributes} {{{rules}}}" if "media" in attributes else rules)
    gap = "\n" if name in _BLOCKS else ""
    if unshown or name in _VOID:
        return Tag(gap)
    if slash:
        return Tag(gap, "", name)
    if _may_style(source):
        return _opening(name, gap, source[start.end() :].removesuffix(">"))
    return _LINK if name == "a" else Tag(gap, name, "", (), ("*", name))
