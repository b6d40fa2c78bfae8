"""Impostors and their honest twins, through Postfix."""

from email.header import Header

import pytest

from milterd.dangers.lookalikes import imitates, odd_letters, readable
from tests.dangers.site import letter
from tests.rigs.dns import signed
from tests.senders.proof.zone import GOOD_CLIENT

FREE = "desk@evil.example"


def named(name, address=FREE):
    return f"{Header(name, 'utf-8').encode(maxlinelen=500)} <{address}>"


@pytest.mark.parametrize(
    "author",
    [
        f"Marit Oyelaran <{FREE}>",
        f'"OYELARAN, marit" <{FREE}>',
        f'"Dr. Marit T. Oyelaran (CEO)" <{FREE}>',
        f"MaritOyelaran <{FREE}>",
        f"M a r i t  O y e l a r a n <{FREE}>",
        f"Mar1t 0yeIaran <{FREE}>",
        f"Marit Oyelaran via <{FREE}>",
        "Marit Oyelaran via Mail <desk@gmail.com>",
        f"{FREE} (Marit Oyelaran)",
        f"<{FREE}> (Marit Oyelaran)",
        "marit.oyelaran@evil.example",
        "marit.oyelaran1@evil.example",
        f"Jose Nunez <{FREE}>",
        *map(named, ("Mаrit Oyеlаrаn", "ΜΑRΙΤ ΟΥΕLΑRΑΝ", "Ma\u200brit Oye\u00adlaran", "𝐌𝐚𝐫𝐢𝐭 Ｏｙｅｌａｒａｎ")),
        *map(named, ("Márit Øyelaran", "ИВАНОВА МАРИЯ", "\u202enaraleyO tiraM\u202c")),
    ],
)
def test_a_protected_name_on_an_outside_address_is_tagged(mail, author):
    assert mail.verdict(signed(letter(author), "evil.example"), "x@evil.example") == "protected-name"


@pytest.mark.parametrize(
    "domain",
    [
        *("examp1e.test", "exampie.test", "exarnple.test", "exmaple.test", "exammple.test", "exmple.test"),
        *("ex-ample.test", "mail.examp1e.test", "examp1e.example", "example-test.example", "example.test.evil.example"),
        *(name.encode("idna").decode() for name in ("ехаmрlе.test", "éxample.test")),
    ],
)
def test_a_look_alike_of_the_sites_domain_is_tagged(mail, domain):
    assert mail.verdict(letter(f"desk@{domain}")) == "look-alike"


@pytest.mark.parametrize(
    "author",
    [
        f'"boss@example.test" <{FREE}>',
        f'"The Boss <BOSS@Example.test>" <{FREE}>',
        f"boss@example.test <{FREE}>",
        f"{FREE} (boss@it.example.test)",
        *map(named, ("boss@example.test", "boss＠example.test", "boss@exаmple.test", "boss@exam\u200bple.test")),
    ],
)
def test_an_address_of_the_site_in_a_strangers_name_is_tagged(mail, author):
    assert mail.verdict(letter(author), FREE) == "false-address"


@pytest.mark.parametrize(
    "author",
    [
        "Marit Oyelaran via Signwell <notices@signwell.example>",
        '"Marit Oyelaran (via Shared Docs)" <share@docs.example>',
        "\"'Marit Oyelaran' via dev\" <dev@lists.example>",
        '"boss@example.test via Forms" <forms@service.test>',
        "Marit Olsen <marit@far.example>",
        "Tunde Oyelaran <tunde@far.example>",
        "Maritza Oyelarana <m@far.example>",
        '"kim@far.example" <kim@far.example>',
        '"kim@notexample.test" <kim@far.example>',
        named("Мария Петрова"),
        *(f"desk@{domain}" for domain in ("sample.test", "examples.test", "example.example", "example-fans.test")),
    ],
)
def test_honest_names_pass(mail, author):
    assert mail.verdict(letter(author)) == ""


def test_the_person_passes_from_the_sites_own_domain_and_from_an_allowed_address(mail):
    assert mail.verdict(letter("Marit Oyelaran <marit@example.test>"), client=GOOD_CLIENT) == ""
    assert mail.verdict(letter('"marit@example.test" <marit@example.test>'), client=GOOD_CLIENT) == ""
    mail.daemon.run("senders", "allow", "marit@plain.example")
    mail.wait_until_passed(lambda: signed(letter("Marit Oyelaran <marit@plain.example>"), "plain.example"))
    assert "protected-name" in mail.verdict(letter("Marit Oyelaran <marit@plain.example>"))


@pytest.mark.parametrize(
    ("domain", "own", "expected"),
    [
        ("hart1ey.co.uk", "mail.hartley.co.uk", True),
        ("mial.hartley.co.uk", "mail.hartley.co.uk", False),
        ("hartley.com.au", "hartley.com", False),
        ("martin.de", "marten.de", False),
        ("acm.org", "acme.org", False),
        ("xn--", "localhost", False),
        ("xn--99999999.test", "example.test", False),
    ],
)
def test_domains_are_compared_by_what_was_registered(domain, own, expected):
    assert imitates(domain, own) == expected


def test_only_letters_that_pose_as_latin_are_pointed_out():
    assert odd_letters(readable("exаmple.test".encode("idna").decode())) == [("а", "a", "CYRILLIC SMALL LETTER A")]
    assert odd_letters("José Øystein Groß Işık Мария Иванова, Вера") == []
