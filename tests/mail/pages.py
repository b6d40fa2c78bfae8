"""Seeded pages from a grammar of HTML and CSS, and Chromium's word on which of their words can be seen.

Run it for a longer comparison than the tests make: `python -m tests.mail.pages 5000`.
"""

import random
import re
import sys
from collections import Counter

from milterd.mail.budget import Budget
from milterd.mail.html.page import Page

COLOURS = [
    *("white", "#fff", "#FFFFFE", "black", "#000", "red", "navy", "ghostwhite", "rgb(255,255,255)", "rgb(0 0 0)"),
    *("hsl(0,0%,100%)", "hsl(0 0% 0%)", "rgba(0,0,0,0)", "#0000", "transparent", "rgba(0,0,0,.5)", "currentcolor"),
    *("rgb(100%,100%,100%)", "ffffff", "nocolour", "#ff", "oklch(1 0 0)", "canvas", "var(--c)", "var(--c,white)"),
]
ATTRIBUTE_COLOURS = ["white", "black", "fffffe", "#fff", "x"]
LENGTHS = ["0", "0px", "1px", "0em", "200px", "auto", "50%", "-1px", "9", "calc(1px - 1px)", "0furlongs"]
OFFSETS = ["0", "4px", "-9999px", "-999em", "-300vw", "auto", "-9999", "-9999furlongs"]
VALUES = {
    "display": [
        *("none", "none", "NONE", "block", "inline", "inline-block", "flex", "contents", "table-cell", "table-column"),
        *("x", "none none", "n\\6f ne", "no/**/ne", "/**/none", "block flow", "var(--d)", "var(--d,none)", "revert"),
    ],
    "visibility": ["hidden", "visible", "collapse", "invisible"],
    "opacity": ["0", "1", "0%", ".01", "0.9", "-1", "0px", "1e-3", "calc(0)"],
    "font-size": [
        *("0", "1px", "14px", "2ex", "2ch", "1pc", "1rem", "0.01em", "120%", "2vw", "1Q", "small", "larger", "-1px"),
        *("0furlongs", "14", "calc(2px - 2px)", "clamp(12px,2vw,20px)", "max(0px,1em)", "1e1px", "1600%"),
    ],
    "font": ["0/0 a", "14px serif", "bold 0px serif", "italic 700 15px/2 'A;B'", "0", "14px", "menu"],
    "color": COLOURS,
    "background-color": COLOURS,
    "background": [*COLOURS, "none", "black junk", "url(x;y) white", "linear-gradient(#000,#000)"],
    "-webkit-text-fill-color": ["transparent", "black", "white"],
    "overflow": ["hidden", "visible", "clip", "auto", "x"],
    "content-visibility": ["hidden", "visible"],
    "transform": ["scale(0)", "none", "scaleY(0)", "translateX(-9999px)", "scale(.01)", "rotateX(90deg)", "x"],
    "scale": ["0", "1"],
    "zoom": ["0.01", "1", "0"],
    "filter": ["opacity(0)", "none"],
    "clip-path": ["inset(100%)", "circle(0)", "none", "polygon(0 0,0 0,0 0)"],
    "position": ["relative", "static"],
    "text-indent": ["0", "-9999px"],
    "left": OFFSETS,
    "--c": ["white", "black"],
    "--d": ["none", "block"],
    "--D": ["none", "block"],
    "all": ["unset", "initial"],
    "x": ["';display:none;'", "(;display:block;)", "url(;display:none)", "\\;display:none"],
}
TOGETHER = [
    "max-height:{length};overflow:hidden",
    "height:{length};overflow:hidden;display:block",
    "height:0;overflow:hidden;padding-bottom:60px",
    "width:0;overflow:hidden;display:inline-block",
    "position:absolute;left:{offset}",
    "position:absolute!important;margin-left:{offset}",
    "position:absolute;top:{offset}",
    "position:relative;left:{offset}",
    "position:absolute;clip:rect(0,0,0,0)",
    "color:{colour};background:{colour}",
    "opacity:0;animation:in 1ms forwards",
    "opacity:0;animation:in 1ms",
    "opacity:0;animation:in 1ms 999s forwards",
    "opacity:0;animation:missing 1ms forwards",
    "animation:out 1ms both",
]
FRAMES = "@keyframes in{to{opacity:1}} @keyframes out{from{opacity:1}100%{opacity:0}}"
COMMON = ["div", "div", "p", "span", "span", "b", "i", "a", "font", "section", "h1", "blockquote", "center", "small"]
RARE = [
    *("template", "script", "title", "style", "noscript", "noembed", "noframes", "iframe", "textarea", "xmp", "select"),
    *("option", "datalist", "dialog", "details", "summary", "video", "canvas", "object", "button", "svg", "math", "rp"),
    *("script-x", "title-x", "style-x", "x-y", "form", "li", "dd", "td", "tr", "table", "caption", "head", "body"),
    *("nobr", "mark", "pre", "h2", "ruby", "rt", "meter", "label", "fieldset", "foreignObject", "text", "TEMPLATE"),
]
ODD_MARKUP = [
    *("<!-- {} -->", "<!-->{}", "<!-- {} --!>", "<!{}>", "<?{}>", "</ {}>", "<![CDATA[{}]]>", "<br>{}", "</br>{}"),
    *("<img alt='>' x={}>", '<x a=b="c>{}', '<x ="a>{}', "<x a = '>{}'>", "</x a='>{}'>", "<hr>{}", "</p>{}"),
    *("<script><!--<script></script>{}</script>", "<script><!--</script>{}", "<style></style-x>{}</style>", "< {}"),
    *("<!--[if !mso]><!-->{}<!--<![endif]-->", "<div/>{}", "<svg/>{}", "<input type=hidden value={}>"),
]
PSEUDO = [
    *(":first-child", ":last-child", ":nth-child(2)", ":nth-child(odd)", ":nth-of-type(2n)", ":only-child", ":hover"),
    *(":not(.a)", ":not(p, .b)", ":is(.a, span)", ":where(.c)", ":has(b)", ":nonsense", "::before", ":empty", ":link"),
    *("[title]", "[title=x]", "[class~=a]", '[title^="x"]', "[title=X i]", ":root"),
]
CONDITIONS = [
    *("@media screen", "@media print", "@media (max-width:600px)", "@media (min-width:1px)", "@media not print"),
    *("@media only screen and (max-width:9999px)", "@media (prefers-color-scheme:dark)", "@media (min-width:1000px)"),
    *("@media (orientation:portrait)", "@supports (display:block)", "@supports (x:y)", "@layer l", "@nonsense", ".a"),
]

# For each word: 1 if it is plain to see, -1 if it cannot be seen at all, and 0 if it is faint, small or cut.
_JUDGE = """
const [pages, done] = arguments;
const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
const paint = (...colours) => {
  for (const colour of ["white", ...colours]) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
  return [...canvas.getImageData(0, 0, 1, 1).data];
};
function judge(view, node, start, end) {
  const page = view.document, range = page.createRange();
  range.setStart(node, start); range.setEnd(node, end);
  const box = range.getBoundingClientRect(), own = view.getComputedStyle(node.parentElement);
  if (box.width < 1 || box.height < 1 || own.visibility != "visible") return -1;
  let holder = node.parentElement, opacity = 1, backgrounds = [];
  while (holder.parentElement && /contents|row/.test(view.getComputedStyle(holder).display))
    holder = holder.parentElement;
  if (!holder.checkVisibility()) return -1;
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  if (x > view.innerWidth || y > view.innerHeight) return 0;
  const under = page.elementsFromPoint(x, y);
  if (!under.includes(holder) && !under.includes(node.parentElement)) return box.right < 0 || box.bottom < 0 ||
    ![box.top + 1, box.bottom - 1].some(y => page.elementsFromPoint(box.left + 1, y).includes(holder)) ? -1 : 0;
  let unclear = false;
  for (let element = node.parentElement; element; element = element.parentElement) {
    const style = view.getComputedStyle(element);
    if (style.display == "contents") continue;
    opacity *= style.filter == "opacity(0)" ? 0 : style.opacity;
    const colours = [style.backgroundColor, ...style.backgroundImage.match(/rgb[^)]*./) || []];
    // The text has left a box that has a background, or lies on one that is not drawn.
    if (!under.includes(element) && !["HTML", "BODY"].includes(element.tagName)) {
      unclear ||= colours.join() != "rgba(0, 0, 0, 0)";
    } else backgrounds.unshift(...colours);
  }
  const behind = paint(...backgrounds), letters = paint(...backgrounds, own.webkitTextFillColor);
  const contrast = opacity * Math.max(...letters.map((channel, at) => Math.abs(channel - behind[at])));
  if (box.height < 2.5 || opacity < .02) return -1;
  return unclear ? 0 : contrast < 8 ? -1 : contrast >= 40 && box.height >= 7 ? 1 : 0;
}
let frame;
done(pages.map(html => {
  frame ||= document.body.appendChild(document.createElement("iframe"));
  frame.style = "width:1280px;height:3000px";
  const view = frame.contentWindow, page = view.document, sights = {};
  page.open(); page.write(html); page.close();
  // Without an outline, Chromium may leave an inline element out of those that it finds at a point.
  page.adoptedStyleSheets = [new view.CSSStyleSheet()];
  page.adoptedStyleSheets[0].replaceSync("@layer { * { outline: 1px solid transparent !important } }");
  for (const animation of page.getAnimations()) animation.currentTime = 10000;
  const walker = page.createTreeWalker(page, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) for (const found of walker.currentNode.data.matchAll(/w\\d+z/g))
    sights[found[0]] = judge(view, walker.currentNode, found.index, found.index + found[0].length);
  if (html.includes("link=")) frame = frame.remove();  // The colour of links would last into the next page.
  return sights;
}));
frame?.remove();
"""
_WORD = re.compile(r"w\d+z")


class Grammar:
    def __init__(self, seed):
        self._chance = random.Random(seed)
        self._pick = self._chance.choice
        self._words = 0

    def _one_in(self, number):
        return self._chance.randrange(number) == 0

    def _several(self, make, most, between=""):
        return between.join(make() for _ in range(self._chance.randint(1, most)))

    def word(self):
        self._words += 1
        return f" w{self._words}z "

    def declaration(self):
        if self._one_in(6):
            parts = {"length": self._pick(LENGTHS), "offset": self._pick(OFFSETS), "colour": self._pick(COLOURS)}
            return self._pick(TOGETHER).format(**parts)
        name = self._pick([*VALUES, *3 * ["display", "color", "font-size", "background"]])
        value = self._pick(["inherit", "initial", "unset"]) if self._one_in(20) else self._pick(VALUES[name])
        return f"{name}{self._pick([':', ' : '])}{value}{self._pick(['!important', ' ! IMPORTANT', '!x', *12 * ['']])}"

    def compound(self):
        simple = self._pick(
            [".a", ".b", ".c", "#i", "div", "p", "span", "b", "td", "div.a", ".a.b", ".A", "*", ".\\61 "]
        )
        return simple + (self._pick(PSEUDO) if self._one_in(4) else "")

    def selector(self):
        return self._several(self.compound, 3, self._pick([" ", " ", ">", " + ", "~"])) + "!" * self._one_in(40)

    def rule(self):
        rule = f"{self._several(self.selector, 2, ',')}{{{self._several(self.declaration, 2, ';')}}}"
        rule = f"{self._pick(CONDITIONS)}{{{rule}}}" if self._one_in(5) else rule
        return self._pick(["/* } */", "<!--", "}", "@import 'x';", ";", *25 * [""]]) + rule

    def sheet(self):
        attribute = self._pick([" media=print", " media=all", " type=text/x", *12 * [""]])
        return f"<style{attribute}>{self._several(self.rule, 4, ' ')}</style>"

    def attributes(self):
        choices = [
            f'style="{self._several(self.declaration, 3, ";")}"',
            f'class="{self._pick(["a", "b", "c", "a b", "A"])}"',
            f"class={self._pick('abc')}",
            self._pick(["id=i", "title=x", "hidden", "open", "href=x", "size=2", "popover", "style=display&#58;none"]),
            f"{self._pick(['color', 'bgcolor', 'text', 'link'])}={self._pick(ATTRIBUTE_COLOURS)}",
        ]
        return "".join(" " + choice for choice in self._chance.sample(choices, self._pick([0, 1, 1, 2])))

    def node(self, depth):
        def inside():
            return self._several(lambda: self.node(depth + 1), 3)

        if depth > 3 or self._one_in(3):
            return self._pick(ODD_MARKUP).format(self.word()) if self._one_in(8) else self.word()
        if self._one_in(12):
            cell = f"<td{self.attributes()}>{inside()}{self._pick(['</td>', ''])}"
            return f"<table{self.attributes()}>{inside() * self._one_in(4)}<tr{self.attributes()}>{cell}</table>"
        if self._one_in(40):
            return self.sheet()
        name = self._pick(RARE if self._one_in(6) else COMMON)
        end = self._pick([*12 * [f"</{name}>"], "", f"</{self._pick(COMMON)}>"])
        return f"<{name}{self.attributes()}>{inside()}{end}"

    def page(self):
        head = f"<style>{FRAMES}</style>" + ("" if self._one_in(3) else self.sheet())
        body = f"<body{self.attributes()}>" if self._one_in(4) else ""
        return self._pick(["", "<!DOCTYPE html>"]) + head + body + self._several(lambda: self.node(0), 5)


def compare(browser, seeds):
    """Count the words by Chromium's sight and ours, and list those that we get wrong."""
    counts, faults = Counter(), []
    browser.get("data:text/html,<body>")
    browser.set_script_timeout(600)
    for start in range(0, len(seeds), 100):
        pages = {seed: Grammar(seed).page() for seed in seeds[start : start + 100]}
        for (seed, html), sights in zip(
            pages.items(), browser.execute_async_script(_JUDGE, [*pages.values()]), strict=True
        ):
            shown, doubtful = (set(_WORD.findall(text)) for text in Page(html, Budget()).text())
            for word in _WORD.findall(html):
                theirs = {1: "shown", 0: "faint", -1: "hidden"}[sights.get(word, -1)]
                ours = "shown" if word in shown else "doubtful" if word in doubtful else "hidden"
                counts[theirs, ours] += 1
                if {theirs, ours} == {"shown", "hidden"}:
                    faults.append((seed, word, f"{theirs} in Chromium"))
    return counts, faults


if __name__ == "__main__":
    from tests.web.support import chromium

    with chromium() as browser:
        counts, faults = compare(browser, range(int(sys.argv[1])))
    for (theirs, ours), count in sorted(counts.items()):
        print(f"{count:7,} words are {theirs} in Chromium and {ours} for us")
    print(*faults, sep="\n")
    sys.exit(bool(faults))
