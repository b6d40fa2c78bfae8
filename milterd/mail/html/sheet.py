"""A page's style sheets: reading their rules, and applying them to its elements."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from milterd.mail.budget import Budget
from milterd.mail.html import selectors
from milterd.mail.html.animation import Frames, animated
from milterd.mail.html.cascade import (
    ALWAYS,
    NEVER,
    PERHAPS,
    Declaration,
    masked_declarations,
    under_condition,
)
from milterd.mail.html.conditions import media
from milterd.mail.html.selectors import UNKNOWN_SPECIFICITY, Place, Selector
from milterd.mail.html.style import Effects, effects
from milterd.mail.html.syntax import SPACE, comma_separated, lower, masked, price, unmasked
from milterd.mail.html.tags import Tag
from milterd.mail.html.tree import Element

_BRACE = re.compile(r"([{}])")
_AT_RULE = re.compile(r"@([-\w]*)(.*)", re.DOTALL)
_BEFORE_RULE = re.compile(rf"(?:[{SPACE}]++|<!--|-->|@[^;]*+;)*")
_CLASS_OR_ID = re.compile(r"[.#][-\w]++")
_STEPS_PER_CASCADE = 20
_GROUPS = ("supports", "layer", "container", "scope")


class _Block(NamedTuple):
    """What the text between a pair of braces is under."""

    when: int
    selectors: str = ""
    specificity: int | None = None
    """This counts in place of the selectors' own, as where nesting or a layer has changed how strong they are."""
    animation: str | None = None


class _Rule(NamedTuple):
    specificity: int
    position: int
    selector: Selector
    when: int
    needs_place: bool
    """Whether it applies depends on more than the element's own type, classes and id."""
    declarations: tuple[Declaration, ...]


class _Candidates(NamedTuple):
    """The rules whose last compound names a tag, the weakest first."""

    rules: list[_Rule]
    by_place: list[_Rule]


def _inner_block(outer: _Block, prelude: str) -> _Block:
    if outer.animation is not None:
        return outer._replace(selectors=prelude)
    if not (at_rule := _AT_RULE.match(prelude)):
        if not outer.selectors:
            return _Block(outer.when, prelude or "!", outer.specificity)
        # Of a nested rule we read only what it asks of the element itself.
        own = [item if item.strip(SPACE)[-1:] != "&" else outer.selectors for item in comma_separated(prelude)]
        listed = ",".join(item.lstrip(SPACE + ">+~") for item in own)[:1000]
        return _Block(min(outer.when, PERHAPS), listed, UNKNOWN_SPECIFICITY)
    name = lower(at_rule[1])
    if name == "media":
        return outer._replace(when=min(outer.when, media(at_rule[2])))
    if name in ("keyframes", "-webkit-keyframes"):
        return _Block(outer.when, animation=at_rule[2].strip(SPACE + '"'))
    return _Block(min(outer.when, PERHAPS), outer.selectors, UNKNOWN_SPECIFICITY) if name in _GROUPS else _Block(NEVER)


def _blocks(text: str, when: int, budget: Budget) -> Iterator[tuple[_Block, str]]:
    """Yield each run of declarations with the block that it is in."""
    quoted = text.count("'") + text.count('"') + text.count("\\") + text.count("/*")
    budget.spend(len(text) // 16 + 2 * (quoted + text.count("{") + text.count("(") + text.count("[")) + text.count("}"))
    pieces = _BRACE.split(masked(text, is_sheet=True))
    blocks, stray = [_Block(when)], ""
    for piece, brace in zip(pieces[::2], [*pieces[1::2], "}"], strict=True):
        block = blocks[-1]
        if brace == "}":
            yield block, piece
            # A brace that closes nothing spoils the rule that follows.
            stray = "" if len(blocks) > 1 and blocks.pop() else "}"
            continue
        if block.selectors:
            declared, _, prelude = piece.rpartition(";")
            yield block, declared
            budget.spend(4 + (1 + prelude.count(",")) * len(block.selectors) // 8 + len(prelude) // 4)
        else:
            prelude = _BEFORE_RULE.sub("", piece, 1) if "@" in piece or "--" in piece else piece
        if "@" in prelude:
            budget.spend(price(prelude))
        blocks.append(_inner_block(block, stray + prelude.strip(SPACE)))
        stray = ""


class Sheet:
    """The rules that may apply to a page with these tags. Templates bring many more."""

    def __init__(self, tags: Iterable[Tag], budget: Budget) -> None:
        self.generated: list[str] = []
        """The text that rules put before or after elements."""
        self._budget = budget
        self._in_use: set[str] = set().union(*[tag.keys for tag in tags])
        self._rules: defaultdict[str, list[_Rule]] = defaultdict(list)
        self._frames: Frames = defaultdict(list)
        self._count = 0
        self._needs_places = False
        self._candidates: dict[frozenset[str], _Candidates] = {}
        self._effects: dict[tuple[str, frozenset[str], tuple[int, ...]], Effects | None] = {}

    def set_link_colour(self, colour: str) -> None:
        """Add the rule that the body's `link` attribute stands for. Any rule that is read later overrides it."""
        self._add(_Block(ALWAYS, "a:link", specificity=0), f"color:{colour}")

    def read(self, text: str, media_queries: str = "") -> None:
        for block, body in _blocks(text, media(media_queries), self._budget):
            if not (block.when and block.selectors and ":" in body):
                continue
            if block.animation is not None:
                self._budget.spend(price(body))
                self._frames[block.animation].append((block.selectors, block.when, masked_declarations(body)))
            elif self._may_be_in_use(block.selectors):
                self._add(block, body)

    def _may_be_in_use(self, text: str) -> bool:
        """This is several times quicker than reading the selectors."""
        if "(" in text or "[" in text or not text.isascii():
            return True
        self._budget.spend(1 + len(text) // 16 + text.count(","))
        return any(map(self._in_use.issuperset, map(_CLASS_OR_ID.findall, text.lower().split(","))))

    def _add(self, block: _Block, body: str) -> None:
        self._budget.spend(price(body))
        if not (declared := masked_declarations(body)):
            return
        text = block.selectors
        self._budget.spend(4 + 2 * len(text) + 6 * (text.count(",") + text.count("(")))
        listed = selectors.read_selectors(text)
        when = block.when if all(selector.is_known for selector in listed) else min(block.when, PERHAPS)
        if "content" in body.lower():
            contents = [value for found in declared if found.name == "content" for value in found.values]
            self.generated += [unmasked("".join(str(value).split('"')[1::2])) for value in contents]
        for selector in listed:
            if selector.when and selector.keys <= self._in_use:
                self._count += 1
                specificity = selector.specificity if block.specificity is None else block.specificity
                last = selector.compounds[-1]
                key = min(last.keys, default="*")  # Ids and classes sort before types, and name fewer elements.
                needs_place = len(selector.compounds) > 1 or bool(last.tests)
                rule = _Rule(specificity, self._count, selector, min(when, selector.when), needs_place, declared)
                self._rules[key].append(rule)
                self._needs_places |= needs_place

    def apply(self, root: Element) -> None:
        """Set the effects of each element."""
        if self._rules or self._frames:
            self._apply([root], None)

    def _apply(self, children: Sequence[Element | str], parent: Place | None) -> None:
        names = [child.tag.name for child in children if not isinstance(child, str)] if self._needs_places else []
        place, number = None, 0
        for element in children:
            if isinstance(element, str):
                continue
            tag = element.tag
            if names:
                place = Place(tag, parent, place, names, number)
                number += 1
            rules, by_place = self._candidates.get(tag.names) or self._find_candidates(tag)
            if rules or self._frames:
                matched: tuple[int, ...] = ()
                if place and by_place:
                    matched = tuple(
                        [selectors.matches(rule.selector.compounds, place, self._budget) for rule in by_place]
                    )
                key = (tag.look.key, tag.names, matched)
                if key not in self._effects:
                    self._effects[key] = self._cascade(tag, rules, iter(matched))
                element.effects = self._effects[key]
            if element.children:
                self._apply(element.children, place)

    def _find_candidates(self, tag: Tag) -> _Candidates:
        rules = [rule for key in (*tag.keys, "*") if key in self._rules for rule in self._rules[key]]
        self._budget.spend(len(rules))
        rules = sorted([rule for rule in rules if rule.selector.compounds[-1].keys <= tag.keys])
        found = self._candidates[tag.names] = _Candidates(rules, [rule for rule in rules if rule.needs_place])
        return found

    def _cascade(self, tag: Tag, rules: list[_Rule], matched: Iterator[int]) -> Effects | None:
        ruled: list[Declaration] = []
        for rule in rules:
            when = next(matched) if rule.needs_place else selectors.matches_names(rule.selector.compounds[-1], tag)
            if when:
                self._budget.spend(1 + len(rule.declarations))
                ruled += under_condition(rule.declarations, min(when, rule.when))
        if not (ruled or self._frames):
            return tag.look.effects
        self._budget.spend(_STEPS_PER_CASCADE + len(tag.look.inline) // 2)
        declared = [*tag.look.hints, *ruled, *tag.look.inline]
        return effects(declared + animated(declared, self._frames, self._budget) if self._frames else declared)
