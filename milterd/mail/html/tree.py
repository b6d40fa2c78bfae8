"""Nest tags into a tree by the HTML standard's rules, since a sender can hide text in any difference from them.

The standard's rules for unclosed tags take quadratic time and memory, so every search and copy is paid for.
"""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress

import msgspec

from milterd.mail.budget import Budget, TooComplexError
from milterd.mail.html import elements
from milterd.mail.html.elements import FOREIGN, FORMATTING, HEADINGS, HOLDS_NO_TEXT, SCOPE, SPECIAL, TABLE_SECTIONS
from milterd.mail.html.style import Effects
from milterd.mail.html.syntax import SPACE
from milterd.mail.html.tags import Tag, read_tag, start_tag, without_tags

IMPLIED_TAGS = [read_tag(f"{name}>") for name in ("html", "head", "body", "tbody", "tr", "p", "br")]
"""A tree may have these although the page does not."""
MAX_DEPTH = 400
STEPS_PER_TAG = 2

_BUTTON_SCOPE = SCOPE | {"button"}
_LIST_SCOPE = SCOPE | {"ol", "ul"}
_TABLE_SCOPE = ("html", "table", "template")
_HOLDERS = {"tr": {*TABLE_SECTIONS, "table"}, **dict.fromkeys(("td", "th"), HOLDS_NO_TEXT - {"colgroup"})}
_ITEM_SCOPE = SPECIAL - {"address", "div", "p"}
_IMPLIED_END = {"dd", "dt", "li", "optgroup", "option", "p", "rb", "rp", "rt", "rtc"}
_ENDS_SPECIALLY = FORMATTING | elements.ENCLOSING | {"body", "html", "form"}
_MAX_ALIKE = 3  # Of formatting elements that go on in the next block.
_MAX_MOVES = 8


class Element(msgspec.Struct, gc=False, eq=False):
    name: str
    tag: Tag
    effects: Effects | None
    children: list["Element | str"]


def _element(tag: Tag) -> Element:
    return Element(tag.name, tag, tag.look.effects, [])


class Tree:
    def __init__(self, budget: Budget, is_quirky: bool) -> None:
        self.body, self.root = _element(read_tag("body>")), _element(read_tag("html>"))
        self.head = _element(read_tag("head>"))
        self.root.children += [self.head, self.body]
        self.sheets: list[Tag] = []
        """The style elements that are in force, and the noscript elements, which may hold more."""
        self.comments: list[str] = []
        self._budget = budget
        self._is_quirky = is_quirky
        self._open = [self.root, self.body]
        self._formatting: list[Element | None] = []  # None marks where a cell or the like begins.
        self._beside_table: dict[Element, list[Element | str]] = {}  # Its parent may close before a table does.
        self._may_reopen = self._has_foreign = self._in_form = self._in_body = False

    def build(self, tags: Sequence[Tag], texts: Sequence[str]) -> int:
        """Add the first text, and each tag with the text after it. Return how many tags fitted within the limits."""
        stack, formatting, done = self._open, self._formatting, 0
        with suppress(TooComplexError):
            if texts[0].strip(SPACE + "\ufeff"):
                self._text(texts[0])
            for tag, text in zip(tags, texts[1:], strict=False):
                name = tag.name
                if tag.is_end:
                    innermost = stack[-1]
                    if name == innermost.name and name not in _ENDS_SPECIALLY:
                        stack.pop()
                    elif name == innermost.name and formatting and formatting[-1] is innermost:
                        stack.pop()
                        formatting.pop()
                    elif not (self._has_foreign and self._end_foreign(name)):
                        _END.get(name, Tree._end_inline)(self, name)
                elif len(stack) > MAX_DEPTH:
                    break
                elif not (self._has_foreign and self._start_foreign(tag)):
                    _START.get(name, Tree._start_inline)(self, tag)
                if text:
                    innermost = stack[-1]
                    if innermost.name in HOLDS_NO_TEXT or not self._in_body:
                        if text.strip(SPACE):
                            self._text(text)
                    elif self._may_reopen:
                        self._text(text)
                    else:
                        innermost.children.append(text)
                done += 1
        return done

    def _find(self, names: Container[str], scope: Container[str]) -> int:
        """Return the depth of the innermost open element with one of these names, or 0 if it is out of scope."""
        stack = self._open
        depth = len(stack) - 1
        while (name := stack[depth].name) not in names and name not in scope:
            depth -= 1
        if len(stack) - depth > 8:
            self._budget.spend((len(stack) - depth) // 8)
        return depth if name in names else 0

    def _close(self, depth: int) -> None:
        """Close the element at a depth, with all that is open inside it. A depth of 0 closes nothing."""
        stack = self._open
        while depth and len(stack) > depth:
            name = stack.pop().name
            if name in FORMATTING:
                self._may_reopen = True
            elif name in elements.ENCLOSING:
                while self._formatting and self._formatting.pop():
                    pass
                self._may_reopen = bool(self._formatting and self._formatting[-1])

    def _add(self, child: Element | str, parent: Element) -> None:
        """What stands in a table but in no cell is moved to before the table."""
        if parent.name in HOLDS_NO_TEXT and (table := self._find(("table",), _TABLE_SCOPE)):
            siblings = self._beside_table.get(self._open[table]) or self._open[table - 1].children
            siblings.insert(
                len(siblings) - 1 if siblings and siblings[-1] is self._open[table] else len(siblings), child
            )
        else:
            parent.children.append(child)

    def _text(self, text: str) -> None:
        self._in_body = True
        if self._may_reopen:
            self._reopen_formatting()
        self._add(text, self._open[-1])

    def _push(self, tag: Tag) -> Element:
        element, parent = Element(tag.name, tag, tag.look.effects, []), self._open[-1]
        if parent.name in HOLDS_NO_TEXT:
            self._add(element, parent)
        else:
            parent.children.append(element)
        self._open.append(element)
        self._in_body = True
        return element

    def _push_here(self, tag: Tag) -> None:
        """Open one of the few elements that may stand anywhere in a table."""
        element = Element(tag.name, tag, tag.look.effects, [])
        self._open[-1].children.append(element)
        self._open.append(element)

    def _reopen_formatting(self) -> None:
        formatting, first = self._formatting, len(self._formatting)
        while first and (entry := formatting[first - 1]) and entry not in self._open:
            self._budget.spend(STEPS_PER_TAG + len(self._open) // 32)
            first -= 1
        formatting[first:] = [self._push(entry.tag) for entry in formatting[first:] if entry]
        self._may_reopen = False
        if len(self._open) > MAX_DEPTH:
            raise TooComplexError

    def _last_formatting(self, name: str) -> Element | None:
        if len(self._formatting) > 8:
            self._budget.spend(len(self._formatting) // 8)
        for entry in reversed(self._formatting):
            if not entry or entry.name == name:
                return entry
        return None

    def _start_inline(self, tag: Tag) -> None:
        if self._may_reopen:
            self._reopen_formatting()
        self._push(tag)

    def _start_void(self, tag: Tag) -> None:
        if tag.name == "input":
            self._close(self._find(("select",), SCOPE))
        if self._may_reopen:
            self._reopen_formatting()
        self._push(tag)
        self._open.pop()

    def _start_block(self, tag: Tag) -> None:
        if paragraph := self._find(("p",), _BUTTON_SCOPE):
            self._close(paragraph)
        if tag.name in HEADINGS and self._open[-1].name in HEADINGS:
            self._open.pop()
        self._push(tag)

    def _start_rule(self, tag: Tag) -> None:
        self._start_block(tag)
        self._open.pop()

    def _start_item(self, tag: Tag) -> None:
        self._close(self._find(("li",) if tag.name == "li" else ("dd", "dt"), _ITEM_SCOPE))
        self._start_block(tag)

    def _start_formatting(self, tag: Tag) -> None:
        formatting = self._formatting
        if formatting and formatting[-1]:
            if tag.name in ("a", "nobr") and (unclosed := self._last_formatting(tag.name)):
                self._end_formatting(tag.name)
                if unclosed in formatting and unclosed in self._open:
                    formatting.remove(unclosed)
                    self._open.remove(unclosed)
            if len(formatting) >= _MAX_ALIKE:
                self._forget_fourth_alike(tag)
        if self._may_reopen:
            self._reopen_formatting()
        formatting.append(self._push(tag))

    def _forget_fourth_alike(self, tag: Tag) -> None:
        alike = unlike = 0
        for entry in reversed(self._formatting):
            if not entry:
                break
            if entry.name != tag.name or entry.tag.attributes != tag.attributes:
                unlike += 1
            elif (alike := alike + 1) == _MAX_ALIKE:
                self._formatting.remove(entry)
                break
        self._budget.spend(unlike * (4 + len(tag.attributes)) // 32 + len(tag.attributes) // 8)

    def _start_enclosing(self, tag: Tag) -> None:
        if tag.name == "template":
            self._push_here(tag)
        else:
            self._start_inline(tag)
        self._formatting.append(None)

    def _start_unnested(self, tag: Tag) -> None:
        """A button ends an open button, and a select does only that."""
        unclosed = self._find((tag.name,), SCOPE)
        self._close(unclosed)
        if not unclosed or tag.name == "button":
            self._start_inline(tag)

    def _start_option(self, tag: Tag) -> None:
        if self._open[-1].name == "option":
            self._open.pop()
        self._start_inline(tag)

    def _start_ruby_text(self, tag: Tag) -> None:
        if self._find(("ruby",), SCOPE):
            self._close_implied()
        self._push(tag)

    def _close_implied(self) -> None:
        while self._open[-1].name in _IMPLIED_END:
            self._open.pop()

    def _start_form(self, tag: Tag) -> None:
        if not self._in_form:
            self._in_form = True
            if not self._is_in_table_outside_cells():
                self._start_block(tag)

    def _is_in_table_outside_cells(self) -> bool:
        return bool(self._find(("table",), ("td", "th", "caption", "template", "html")))

    def _start_table(self, tag: Tag) -> None:
        if self._is_in_table_outside_cells():
            self._close(self._find(("table",), _TABLE_SCOPE))
        if not self._is_quirky:
            self._close(self._find(("p",), _BUTTON_SCOPE))
        siblings = self._open[-1].children
        self._beside_table[self._push(tag)] = siblings

    def _start_table_part(self, tag: Tag) -> None:
        name, stack = tag.name, self._open
        is_cell = name in ("td", "th")
        if not (stack[-1].name == "tr" if is_cell else name == "tr" and stack[-1].name in TABLE_SECTIONS):
            holders = _HOLDERS.get(name, ("table",))
            if not (holder := self._find(holders, _TABLE_SCOPE)):
                return
            self._close(holder + 1)
            if name in ("col", "colgroup"):
                return
            if stack[-1].name == "table" and (is_cell or name == "tr"):
                self._push_here(read_tag("tbody>"))
            if is_cell and stack[-1].name != "tr":
                self._push_here(read_tag("tr>"))
        self._push_here(tag)
        if is_cell or name == "caption":
            self._formatting.append(None)

    def _start_raw(self, tag: Tag) -> None:
        if tag.name in ("style", "noscript") and not self._find(("template",), ("html",)):
            self.sheets.append(tag)
        if tag.name in ("xmp", "plaintext"):
            self._close(self._find(("p",), _BUTTON_SCOPE))
            self._reopen_formatting()
        if tag.name in elements.HEAD and not self._in_body:
            self.head.children.append(element := _element(tag))
        else:
            element = self._push(tag)
            self._open.pop()
        if tag.name == "noscript":  # Mail programs run no scripts, but a browser that shows mail may.
            self._budget.spend(tag.content.count("<") // 4)
            element.children.append(without_tags(tag.content))
        elif tag.content:
            resolves_references = tag.name in ("textarea", "title")
            element.children.append(tag.content if resolves_references else tag.content.replace("&", "&amp;"))

    def _start_again(self, tag: Tag) -> None:
        """A second html or body tag adds its attributes to the first."""
        self._in_body |= tag.name == "body"
        if tag.attributes and not self._find(("template",), ("html",)):
            element = self.body if tag.name == "body" else self.root
            self._budget.spend(tag.cost + element.tag.cost)
            element.tag = start_tag(tag.name, tag.attributes | element.tag.attributes, tag.cost + element.tag.cost)
            element.effects = element.tag.look.effects

    def _start_comment(self, tag: Tag) -> None:
        if tag.content.startswith("!--["):
            self.comments.append(tag.content)

    def _ignore(self, _: Tag | str) -> None:
        pass

    def _start_drawing(self, tag: Tag) -> None:
        self._start_inline(tag)
        self._open[-1].name = FOREIGN + tag.name
        self._has_foreign = True
        if tag.closes_itself:
            self._open.pop()

    def _is_in_foreign(self) -> bool:
        return self._open[-1].name.startswith(FOREIGN) and self._open[-1].name not in elements.HOLDS_HTML

    def _start_foreign(self, tag: Tag) -> bool:
        """Handle a start tag inside SVG or MathML, unless it is one that returns to HTML."""
        if not self._is_in_foreign():
            return False
        if tag.name in elements.ENDS_FOREIGN or (
            tag.name == "font" and tag.attributes.keys() & {"color", "face", "size"}
        ):
            while self._is_in_foreign():
                self._open.pop()
            return False
        if tag.name == "style" and self._find((FOREIGN + "svg",), (FOREIGN + "math", "template", "html")):
            self.sheets.append(tag)
        if tag.content.startswith("![CDATA["):
            self._open[-1].children.append(tag.content[8:].removesuffix("]]>"))
        elif tag.name in elements.RAW and ("<" in tag.content.replace("<![CDATA[", "") or tag.closes_itself):
            raise TooComplexError  # Here those tags do count, so the page was cut into tags wrongly from this point.
        elif tag.name and not tag.closes_itself and tag.name not in elements.RAW:
            self._push(tag).name = FOREIGN + tag.name
            if tag.name == "text":  # Each has a place of its own in the drawing.
                self._text(" ")
        return True

    def _end_foreign(self, name: str) -> bool:
        if name in ("br", "p"):
            while self._is_in_foreign():
                self._open.pop()
        self._budget.spend(len(self._open) // 8)
        for depth in range(len(self._open) - 1, 0, -1):
            if not self._open[depth].name.startswith(FOREIGN):
                break
            if self._open[depth].name == FOREIGN + name:
                del self._open[depth:]
                return True
        return False

    def _end_inline(self, name: str) -> None:
        self._close(self._find((name,), SPECIAL))

    def _end_block(self, name: str) -> None:
        self._close(self._find(HEADINGS if name in HEADINGS else (name,), _LIST_SCOPE if name == "li" else SCOPE))

    def _end_paragraph(self, name: str) -> None:
        if not self._find(("p",), _BUTTON_SCOPE):
            self._push(read_tag("p>"))
        self._close(self._find(("p",), _BUTTON_SCOPE))

    def _end_break(self, name: str) -> None:
        self._start_void(read_tag("br>"))

    def _end_table_part(self, name: str) -> None:
        if self._open[-1].name == name:
            self._close(len(self._open) - 1)
        else:
            self._close(self._find((name,), ("html",) if name == "template" else _TABLE_SCOPE))

    def _end_form(self, name: str) -> None:
        was_in_form, self._in_form = self._in_form, False
        if was_in_form and (depth := self._find(("form",), SCOPE)):
            self._close_implied()
            del self._open[depth]

    def _end_formatting(self, name: str) -> None:
        """Follow the standard's "adoption agency algorithm", which mends `<b><p></b></p>` and its kin."""
        stack, formatting = self._open, self._formatting
        self._budget.spend(2 + len(formatting) // 32)
        if stack[-1].name == name and stack[-1] not in formatting:
            stack.pop()
            return
        for _ in range(_MAX_MOVES):
            if not (element := self._last_formatting(name)):
                self._end_inline(name)
                return
            self._budget.spend(1 + len(stack) // 8)
            if element not in stack:
                formatting.remove(element)
                return
            depth = stack.index(element)
            inner = [inside.name for inside in stack[depth + 1 :]]
            if not SCOPE.isdisjoint(inner):
                return
            if SPECIAL.isdisjoint(inner):
                self._close(depth)
                formatting.remove(element)
                return
            self._move_block_out(depth, depth + 1 + [inside in SPECIAL for inside in inner].index(True))

    def _move_block_out(self, depth: int, block_depth: int) -> None:
        """Move a block out of the formatting element at `depth`, and put a copy of that element inside the block."""
        stack, formatting = self._open, self._formatting
        self._budget.spend(8 + (block_depth - depth) * (1 + len(formatting) // 32))
        element, block = stack[depth], stack[block_depth]
        copies = []
        for distance, between in enumerate(reversed(stack[depth + 1 : block_depth])):
            if between in formatting and distance >= _MAX_ALIKE:
                formatting.remove(between)
            elif between in formatting:
                copies.append(_element(between.tag))
                formatting[formatting.index(between)] = copies[-1]
        moved, inside = _element(block.tag), _element(element.tag)
        moved.children.append(inside)
        inside.children, block.children = block.children, []
        if (siblings := stack[block_depth - 1].children) and siblings[-1] is block:
            siblings.pop()
        formatting.insert(formatting.index(copies[0] if copies else element) + 1, inside)
        formatting.remove(element)
        still_open = stack[block_depth + 1 :]
        del stack[depth:]
        for child in (*reversed(copies), moved):
            self._add(child, stack[-1])
            stack.append(child)
        stack += [inside, *still_open]


_START: dict[str, Callable[[Tree, Tag], None]] = {
    **dict.fromkeys(elements.BLOCKS, Tree._start_block),
    **dict.fromkeys(FORMATTING, Tree._start_formatting),
    **dict.fromkeys(elements.VOID, Tree._start_void),
    **dict.fromkeys(elements.ENCLOSING, Tree._start_enclosing),
    **dict.fromkeys(elements.TABLE_PARTS, Tree._start_table_part),
    **dict.fromkeys((*elements.RAW, "plaintext"), Tree._start_raw),
    **dict.fromkeys(("li", "dd", "dt"), Tree._start_item),
    **dict.fromkeys(("button", "select"), Tree._start_unnested),
    **dict.fromkeys(("option", "optgroup"), Tree._start_option),
    **dict.fromkeys(("rb", "rp", "rt", "rtc"), Tree._start_ruby_text),
    **dict.fromkeys(("html", "body"), Tree._start_again),
    **dict.fromkeys(("svg", "math"), Tree._start_drawing),
    **dict.fromkeys(("head", "frame", "frameset", "base", "basefont", "bgsound", "link", "meta"), Tree._ignore),
    "": Tree._start_comment,
    "hr": Tree._start_rule,
    "form": Tree._start_form,
    "table": Tree._start_table,
}
_END: dict[str, Callable[[Tree, str], None]] = {
    **dict.fromkeys(SPECIAL | {"dialog"}, Tree._end_block),
    **dict.fromkeys(FORMATTING, Tree._end_formatting),
    **dict.fromkeys((*elements.TABLE_PARTS, "table", "template"), Tree._end_table_part),
    **dict.fromkeys(("html", "head", "body"), Tree._ignore),
    "p": Tree._end_paragraph,
    "br": Tree._end_break,
    "form": Tree._end_form,
}
