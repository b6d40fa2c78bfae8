"""Which client a listed relay has recorded, in the words of each mail server."""

import pytest

from milterd.mail.envelope import Envelope
from milterd.senders.relayed import Origin, origin

RELAYS = ["203.0.113.0/28"]


def origin_of(*received, client="203.0.113.9", sender="a@far.example"):
    envelope = Envelope(queue_id="", client_address=client, helo="relay.example", sender=sender)
    return origin(envelope, [("Received", f" {value}".encode()) for value in received], RELAYS)


@pytest.mark.parametrize(
    ("received", "address", "helo"),
    [
        ("from out.example (out.example [192.0.2.1])\n\tby mx (Postfix) with ESMTP", "192.0.2.1", "out.example"),
        ("from out.example (unknown [IPv6:2001:db8::1]) by mx", "2001:db8::1", "out.example"),
        ("from [192.0.2.66] (unknown [192.0.2.1]) by mx", "192.0.2.1", "[192.0.2.66]"),
        ("from by (unknown [192.0.2.1]) by mx ([192.0.2.66])", "192.0.2.1", "by"),
        ('from a (b [192.0.2.1]) (Client CN "[192.0.2.66]") by mx', "192.0.2.1", "a"),
        ("from a ([192.0.2.66]@b [192.0.2.1] (may be forged)) by mx (8.17.1)", "192.0.2.1", "a"),
        ("from b.example ([192.0.2.1] helo=a.example) by mx with esmtp (Exim 4.96)", "192.0.2.1", "a.example"),
        ("from [192.0.2.1] (helo=[192.0.2.66]) by mx", "192.0.2.1", "[192.0.2.66]"),
        ("from [192.0.2.1] (port=5 helo=a ident=[192.0.2.66]) by mx", "192.0.2.1", "a"),
        ("from unknown (HELO [192.0.2.66]) (192.0.2.1) by mx with SMTP", "192.0.2.1", "[192.0.2.66]"),
        ("from a.example (192.0.2.1) by mx (10.1.1.1) with Microsoft SMTP Server", "192.0.2.1", "a.example"),
        ("from localhost (localhost [127.0.0.1]) by mx", "", "localhost"),
        ("by mx (Postfix, from userid 33) id 4Zk1", "", ""),
    ],
)
def test_no_word_of_the_clients_own_is_taken_for_its_address(received, address, helo):
    assert origin_of(received, "from x (x [192.0.2.66]) by y")[:2] == (address, helo)


def test_only_listed_relays_are_believed():
    hops = (
        "from inner (inner [203.0.113.2]) by outer",
        "from a (a [192.0.2.1]) by inner",
        "from b (b [192.0.2.2]) by a",
    )
    assert origin_of(*hops).address == "192.0.2.1"
    assert origin_of(*hops, client="198.51.100.7") == Origin("198.51.100.7", "relay.example", "a@far.example")
    assert origin_of().address == ""


@pytest.mark.parametrize(
    "sender",
    [
        "SRS0=k3Xa=TQ=far.example=a=b@old.example",
        "srs1=Qx=old.example==k3Xa=TQ=far.example=a=b@older.example",
        "me+SRS=k3Xa=TQ=far.example=a=b@old.example",
        "a=b@far.example",
    ],
)
def test_a_forwarders_sender_gives_back_the_first(sender):
    assert origin_of(sender=sender).sender == "a=b@far.example"
