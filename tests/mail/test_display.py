import pytest

from milterd.mail.display import MAX_LINKS, MAX_TARGET_CHARACTERS, MAX_TEXT_CHARACTERS, Link, display
from milterd.mail.outline import split_message


def shown(text, kind="html"):
    return display(split_message(f"Content-Type: text/{kind}; charset=utf-8\n\n{text}".encode()))


def test_html_keeps_its_case_and_the_lines_that_a_reader_sees():
    page = "<title>No</title><p>Dear\n  Ann,</p><div>one<br>two</div><div>three</div><pre>a\nb</pre><p hidden>no</p>"
    assert shown(page).text == "Dear Ann,\n\none\ntwo\nthree\n\na\nb"


def test_the_cells_of_a_row_share_a_line():
    assert shown("<table><tr><td>Item<td>Price<tr><td>Pills<td>$5</table>").text == "Item Price\nPills $5"


def test_plain_text_is_left_as_it_is():
    text = "Dear Ann,\n\n    می\u200cخواهم &amp; <b>"
    assert shown(text, "plain").text == text


def test_an_image_gives_its_label_to_the_text_and_to_its_link():
    found = shown('<a href="http://a.example/"><img src="http://b.example/" alt="Pills &amp;amp; more"></a>')
    assert found.text == "[Pills &amp; more]"
    assert found.links == [Link("http://a.example/", "[Pills &amp; more]", False)]


@pytest.mark.parametrize(
    ("written", "target"),
    [
        ("http://a.example/?a=1&region=eu&copy=2&amp;b=3", "http://a.example/?a=1&region=eu&copy=2&b=3"),
        (" &#104;ttp://a.\nexample/ ", "http://a.example/"),
        ("mailto:a@example.com", "mailto:a@example.com"),
        ("www.a.example/pay", "www.a.example/pay"),
    ],
)
def test_a_link_has_the_target_that_a_browser_would_open(written, target):
    assert shown(f'<a href="{written}">https://<b>bank</b>.example</a>').links == [
        Link(target, "https://bank.example", False)
    ]


def test_a_base_address_completes_a_link():
    assert shown('<base href="http://a.example/x/"><a href="y">go</a>').links[0].target == "http://a.example/x/y"


def test_a_base_without_an_address_does_not_hide_the_next():
    found = shown('<base target=_blank><base href="http://a.example/"><a href="b">c</a>')
    assert found.links == [Link("http://a.example/b", "c", False)]


def test_only_a_form_is_listed_without_its_text():
    found = shown('<a href="http://a.example/" action="x">Bank</a><form action="http://b.example/">Name</form>')
    assert [link.text for link in found.links] == ["Bank", ""]


@pytest.mark.parametrize("style", ["white-space:pre", "WHITE-SPACE: pre-wrap", "white-space:pre-line"])
def test_a_style_keeps_the_lines(style):
    assert shown(f'<div style="{style}">a\nb</div>c\nd').text == "a\nb\nc d"


def test_no_link_is_invented():
    page = '<!DOCTYPE html SYSTEM "http://a.example/x.dtd"><html xmlns="http://b.example/"><!-- http://c.example/ -->'
    assert shown(page + '<img src="http://d.example/"><a href="#top">up</a>').links == []


def test_addresses_in_plain_text_are_links_without_the_punctuation_around_them():
    found = shown("See (http://a.example/?a&region=1), http://b.example/x_(y). Or www.c.example!", "plain")
    assert [link.target for link in found.links] == [
        "http://a.example/?a&region=1",
        "http://b.example/x_(y)",
        "www.c.example",
    ]


def test_every_cut_is_marked():
    links = "".join(f"<a href='http://a.example/{number}/{'x' * 2000}'>go</a>" for number in range(MAX_LINKS + 3))
    found = shown(links + "word " * 5000)
    assert (len(found.text), found.is_cut) == (MAX_TEXT_CHARACTERS, True)
    assert (len(found.links), found.more_links) == (MAX_LINKS, 3)
    assert (len(found.links[0].target), found.links[0].is_cut) == (MAX_TARGET_CHARACTERS, True)
