import pytest
from hypothesis import given
from hypothesis import strategies as st

from milterd.errors import MilterdError
from milterd.mail.addresses import WHOLE_SITE, Scope, canonical, domain_of, is_in_networks, patterns_for


@pytest.mark.parametrize(
    "spelling",
    [
        *("Bob@X.example", "bob@x.example.", '"bob"@x.example', "<@relay,@other:bob@x.example>", "< bob@x.example >"),
        *("bob(c)@x.example", "bob(a(b)c)@x.example", r"b\ob@x.example", "<Bob <bob@x.example>>", "bob @ x.example"),
        *("group:bob@x.example;", r'"b\ob"@x.example', "@[IPv6:::1]:bob@x.example"),
    ],
)
def test_every_spelling_of_an_address_is_one_address(spelling):
    assert canonical(spelling) == "bob@x.example"
    assert patterns_for(spelling) == ["bob@x.example", "bob", "@x.example"]


def test_what_is_quoted_stays_part_of_the_name():
    assert canonical('"ann (x) <y>"@x.example') == '"ann (x) <y>"@x.example'
    assert domain_of('"ann@bank.example"@x.example') == "x.example"


@given(st.text('aB.@"\\()<>:;[] +', max_size=12))
def test_a_canonical_address_never_turns_into_another(text):
    assert canonical(canonical(text)) == canonical(text)


def test_a_domain_is_spelled_as_in_dns():
    assert domain_of("ann@BÜCHER.example") == domain_of("ann@xn--bcher-kva.example") == "xn--bcher-kva.example"
    assert Scope.of(["@bücher.example"]).covers("ann@xn--bcher-kva.example")


def test_an_empty_scope_covers_nobody():
    assert not any(Scope.of([]).covers(recipient) for recipient in ("", "bob", "bob@x.example", "@x.example"))
    assert WHOLE_SITE.covers("")


@pytest.mark.parametrize("pattern", ["", "bob", "@.", "@(x)", '""@x.example', "(bob)@x.example"])
def test_a_scope_refuses_what_would_cover_more_than_it_seems_to(pattern):
    with pytest.raises(MilterdError, match="is not a recipient"):
        Scope.of([pattern])


def test_an_address_in_a_scope_does_not_cover_one_with_an_extension():
    assert not Scope.of(["bob@x.example"]).covers("bob+sales@x.example")
    assert Scope.of(["@x.example"]).covers("bob+sales@x.example")


@pytest.mark.parametrize("client", ["10.0.0.5", "::ffff:10.0.0.5", "IPv6:::FFFF:a00:5"])
def test_a_mapped_address_is_in_its_own_network(client):
    assert is_in_networks(client, ["10.0.0.0/8"])
    assert not is_in_networks(client, ["192.0.2.0/24"])
