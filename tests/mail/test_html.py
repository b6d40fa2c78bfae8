import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.mail.budget import Budget
from milterd.mail.html.page import Page


def read(html):
    """The words that are shown, and those that are doubtful."""
    return tuple(" ".join(text.split()) for text in Page(html, Budget()).text())


def shown(html):
    return read(html)[0]


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="display: none !important">ham</div>',
        "<DIV STYLE='DISPLAY:NONE'><div style='display:block'>ham</div>ham</DIV>",
        '<span style="visibility:hidden">ham</span>',
        '<span style="opacity:0">ham</span>',
        '<span style="font-size:0">ham</span>',
        '<span style="font-size:1px"><span style="font-size:120%">ham</span></span>',
        '<span style="font:0/0 a">ham</span>',
        '<font color="#FFFFFF">ham</font>',
        "<font color=white>ham</font>",
        '<span style="color:rgb(254, 254, 253)">ham</span>',
        '<span style="color:rgba(255, 255, 255)">ham</span>',
        '<span style="color:rgb(0,0,0,0)">ham</span>',
        '<span style="color:transparent">ham</span>',
        '<table bgcolor="#123456"><tr><td><font color="#123456">ham</font></td></tr></table>',
        '<table><tr><td bgcolor=black></td></tr></table><font color="#fff">ham</font>',
        '<div style="max-height:0;overflow:hidden">ham</div>',
        '<div style="position:absolute;left:-9999px">ham</div>',
        "<div hidden>ham</div>",
        '<div style="text-indent:-9999px"><p>ham</p></div>',
        "<font color=white color=black>ham</font>",
        '<div style="opacity:0;display:block">ham</div>',
        '<style>.x{display:none!important}</style><div class=x style="display:block">ham</div>',
        '<style>.y{display:block} .x{display:none}</style><div class="x y">ham</div>',
        "<style>#x{display:none} .y{display:block}</style><div id=x class=y>ham</div>",
        '<style>p, .x {color:red} .y{display:none}</style><div class="x y">ham</div>',
        "<style><!-- @media screen { div#x { display:none } } --></style><div id=x>ham</div>",
        "<!-- ham -->",
        "<script>ham</script><title>ham</title>",
        '<img alt="> ham">',
    ],
)
def test_hidden_text_is_left_out(hidden):
    assert shown(f"<p>before</p> {hidden} <p>after</p>") == "before after"


@pytest.mark.parametrize(
    "html",
    [
        '<div style="font-size:0"><div style="font-size:14px">seen</div></div>',
        '<div style="visibility:hidden"><b style="visibility:visible">seen</b></div>',
        '<table><td bgcolor="#003366"><font color="white">seen</font></td>',
        "<body bgcolor=black text=white>seen",
        '<font color=white><a href="x">seen</a></font>',
        '<div class="hidden" style="overflow:hidden">seen</div>',
        '<div style="height:0">seen</div>',
        '<style>@media (max-width:600px){.x{display:none}}</style><p class="x">seen</p>',
        '<style>.x{display:none}</style><p class="x" style="display:block">seen</p>',
        '<p style="display:none">ham<p>seen',
        '<table><tr><td style="display:none">ham<td>seen</table>',
        '<div><span style="display:none">ham</div>seen',
        '<img style="display:none">seen',
        "<!-->seen",
        '<style>#b{background:#000}</style><div id\n="b"><font color=white>seen',
        '<div style="text-indent:-999px"><p style="text-indent:0">seen',
        '<div style="top:-999px">seen',
        '<style>.x{display:block!important}</style><p class=x style="display:none">seen</p>',
        '<style>.y{display:none} .x{display:block}</style><p class="x y">seen</p>',
        "<style>#x{color:#000} .y{color:#fff}</style><p class=y id=x>seen</p>",
        '<p style="display:block!important;display:none">seen</p>',
        '<p style="background:rgba(0,0,0,.12);color:#111">seen</p>',
        '<p style="background:#fff linear-gradient(red,blue);color:#fff">seen</p>',
        '<style>.foot td{background:#222}</style><table class=foot><td style="color:#fff">seen</td>',
        '<style>.col p{font-size:16px}</style><div class="col" style="font-size:0"><p>seen</p></div>',
        '<style>body{background:#000}</style><p style="color:#fff">seen</p>',
        '<style media="print">p{display:none}</style><p>seen</p>',
        "<style>.wide{display:none} @media (min-width:600px){.wide{display:block}}</style><p class=wide>seen</p>",
        '<div style="font-size:0"><font size=3>seen</font></div>',
        '<div style="color:transparent"><b style="color:red">seen</b></div>',
        '<td style="height:1px;overflow:hidden;font-size:2vw">seen</td>',
    ],
)
def test_visible_text_is_kept(html):
    assert shown(html) == "seen"


@pytest.mark.parametrize(
    "hidden",
    [
        "<template><p>ham</p></template>",
        "<datalist><option>ham</datalist><iframe>ham</iframe><noembed>ham</noembed>",
        "<script><!--<script></script>ham</script>",
        '<p style="display:none;display:x">ham</p>',
        '<p style="display:none;display:block!x">ham</p>',
        "<p style=\"display:none;x:';display:block;'\">ham</p>",
        '<p style="dis\\70lay:/**/none">ham</p>',
        '<p style="display&#58;none">ham</p>',
        '<p style="font-size:0;font-size:9furlongs">ham</p>',
        '<p style="color:hsl(0 0% 100%)">ham</p>',
        '<p style="position:absolute;clip:rect(0,0,0,0)">ham</p>',
        "<style>div > p + b {display:none}</style><div><p></p><b>ham</b></div>",
        "<style>.a .b:not(.c)[title] {display:none}</style><div class=a><p><b class=b title>ham</b></div>",
        "<style>@media (min-width:1px){.x{display:none}}</style><p class=x>ham</p>",
        "<p><b hidden></p><p>ham</p></b>",
    ],
)
def test_what_a_browser_hides_is_not_even_doubtful(hidden):
    assert read(f"<p>before</p> {hidden} <p>after</p>") == ("before after", "")


@pytest.mark.parametrize(
    "html",
    [
        "<script-x>seen",
        "<frameset></frameset>seen",
        "<title-x>seen</title>",
        "<math><style>*{display:none}</style></math>seen",
        '<a b=c="d>seen',
        *(f'<p style="font-size:{size}">seen' for size in ("2ex", "1pc", "2ch", "1rem")),
        "<template><style>p{display:none}</style></template><p>seen",
        "<style type=text/x>p{display:none}</style><p>seen",
        "<style>p, p! {display:none} div p {display:none}</style><p>seen",
        "<table hidden>seen<td>ham</table>",
        "<b><span hidden><p>seen</b>",
        "<style>.1a, a|p {color:red}</style><p class=1a>seen",
        "<style>@media (prefers-color-scheme:dark){body{background:#111} p{color:#eee}}</style><p>seen",
        '<p style="margin:0 auto;letter-spacing:-.02em;transform:none;-webkit-text-stroke-width:0px;z-index:2">seen',
        "<style>a:hover{color:#fff}</style><a href=x>seen</a>",
    ],
)
def test_what_a_browser_shows_is_not_in_doubt(html):
    assert read(html) == ("seen", "")


@pytest.mark.parametrize(
    "html",
    [
        '<div style="background:url(sky.png)"><p style="color:#fff">maybe</p></div>',
        "<style>@media (max-width:600px){p{display:block!important}}</style><p style=display:none>maybe",
        "<style>p:has(b){display:none}</style><p>maybe",
        "<style>@supports (x:y){p{display:none}}</style><p>maybe",
        "<style>@keyframes in{to{opacity:1}} p{opacity:0;animation:in 1s 999s forwards}</style><p>maybe",
        '<style>p::after{content:"maybe"}</style><p>',
        '<p style="color:oklch(1 0 0)">maybe',
        '<p style="font-size:4px">maybe',
        '<p style="--a:none;display:var(--a)">maybe',
        "<style>:root{--ink:#222} p{color:var(--ink,#fff)}</style><p>maybe",
        "<style>@property --a{syntax:'*';inherits:true;initial-value:none} p{display:var(--a)}</style><p>maybe",
        "<style>.1a{display:none}</style><p class=1a>maybe",
        "<p><b hidden>" + "".join(f"<i id={number}>" for number in range(20)) + "<p>maybe",
        "<table><td><select hidden><b><table><td>maybe",
        "<style>p, i::before b{display:none}</style><p>maybe",
        "<noscript><b>maybe</b></noscript>",
        "<details>maybe</details>",
        "<dialog>maybe</dialog>",
        '<p style="display:none;all:unset">maybe',
        '<p style="display:var(--a,none)">maybe</p>',
        '<p style="font-size:calc(1px - 1px)">maybe</p>',
        '<p style="transform:scale(0)">maybe</p>',
        "<style>@keyframes out{to{opacity:0}} .x{animation:out 1s forwards}</style><p class=x>maybe</p>",
        '<span style="height:0;overflow:hidden">maybe</span>',
        '<p style="color:var(--ink);background:var(--paper,#fff)">maybe',
        "<style>@keyframes in{to{opacity:1}} p{opacity:0;animation:in .5s ease-in forwards}</style><p>maybe",
        "<title>maybe</title><style>head,title{display:block}</style>",
        '<table style="float:left;height:0;overflow:hidden"><td>maybe',
    ],
)
def test_what_only_some_readers_see_is_doubtful(html):
    assert read(html) == ("", "maybe")


@pytest.mark.parametrize(
    "between", ["</div>", "<td>", "<body>", "<div hidden>x</div>", "<div style=display:inline></div>", "\0"]
)
def test_what_takes_no_room_does_not_split_a_word(between):
    assert shown(f"ca{between}sino") == "casino"


def test_an_unclosed_element_in_which_tags_mean_nothing_keeps_all_its_text():
    assert shown("<xmp></p> seen") == "</p> seen"


def test_a_table_may_start_again_from_a_colour_that_the_body_has_inherited():
    assert read('<html style="color:white"><div style="color:black"><table><td>word') == ("", "word")
    assert read('<html style="color:white;background:black"><table><td>word') == ("word", "")


@pytest.mark.parametrize("tag", ["datalist", "rp", "title"])
def test_an_element_that_a_rule_reveals_only_on_phones_is_doubtful(tag):
    assert read(f"<style>@media (max-width:600px){{{tag}{{display:block}}}}</style>a <{tag}>b</{tag}>") == ("a", "b")


@pytest.mark.parametrize("tag", ["<v:roundrect href=x>", '<div style="display:block">'])
def test_a_long_text_is_paid_for_by_each_element_that_copies_it(tag):
    text = "word " * 100_000
    assert Page(3 * tag + text, Budget()).is_complete
    page = Page(300 * tag + text, Budget())
    assert (page.is_complete, page.links, page.text()) == (False, [], ("", text.strip()))


def test_letters_in_the_backgrounds_colour_part_words():
    assert shown("buy<font color=white>x</font>now") == "buy now"


def test_a_word_that_is_partly_in_doubt_is_doubtful_as_a_whole():
    assert read("the cas<span style='color:oklch(0 0 0)'>ino</span> bonus") == ("the cas bonus", "casino")


@pytest.mark.parametrize(
    "padding", ["<b></b>" * 60_000, "<div>" * 1000, "<style>" + "*," * 90_000 + "*{top:1px}</style>"], ids=len
)
def test_past_the_budget_text_is_doubtful(padding):
    assert read(f"{padding}<p hidden>ham</p> spam") == ("", "ham spam")


def test_a_style_past_the_budget_puts_the_text_before_it_in_doubt():
    assert read("<p>ham</p>" + "<b></b>" * 60_000 + "<style>p{display:none}</style>")[0] == ""


@pytest.mark.parametrize("run", [":", ":a", "[]", ":[]", "-"])
def test_a_selector_that_cannot_be_read_is_given_up_without_backtracking(run):
    assert shown(f"<style>p{run * (90 // len(run))}!{{display:none}}</style><p>seen") == "seen"


def test_inline_tags_and_comments_do_not_split_a_word_but_blocks_do():
    assert shown("ca<!-- x -->s<b></b>i<made-up>no<br>bonus<p>now") == "casino bonus now"


def test_entities_are_resolved_once():
    assert shown(f"&#99;af&eacute;&nbsp;&lt;b&gt; 1 < 2 &#{'0' * 5000}65;") == "café <b> 1 < 2 A"


FRAGMENTS = [
    "<",
    ">",
    "</",
    "p",
    "td",
    "style",
    "<!--",
    "-->",
    " style=",
    '"',
    "'",
    "display:none",
    "color:#fff",
    "{",
    "}",
]


@given(
    st.lists(st.sampled_from([*FRAGMENTS, "&#", "9", ";", " ", "font-size:", "color:rgb(9", ",9"]), max_size=40).map(
        "".join
    )
)
def test_text_before_any_markup_is_kept(markup):
    assert shown("start " + markup).startswith("start")


def test_only_the_deep_end_of_a_long_thread_is_doubtful():
    assert read("<p>reply</p>" + "<blockquote>" * 450 + "quoted") == ("reply", "quoted")
