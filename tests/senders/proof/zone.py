"""The made-up domains that the tests of proof and of dangers share."""

from tests.rigs.dns import dkim_records

GOOD_CLIENT, OTHER_CLIENT, RELAY, LISTED_CLIENT = "192.0.2.10", "198.51.100.66", "203.0.113.9", "203.0.113.99"
ONLY_GOOD = f"v=spf1 ip4:{GOOD_CLIENT} -all"
BRANDS = [f"brand{number}.example" for number in range(6)]
SIGNERS = [
    *("bank.example", "mail.bank.example", "evil.example", "strict.example", "mail.strict.example", "example.test"),
    *("co.uk", "evil.co.uk", "plain.example", "mail.plain.example", "a.tenants.example", "a.service.example"),
    *("mail.a.service.example", "service.example", "uni.example", "mail.lab.uni.example", "lax.test", *BRANDS),
]


def zone():
    records = dkim_records(*SIGNERS)
    key = records["rsa._domainkey.bank.example"]
    flags = {"test": "t=y", "sha1": "h=sha1", "both": "h=sha1:sha256", "exact": "t=s", "mail": "s=email:other"}
    flags |= {"web": "s=other"}
    records |= {f"{selector}._domainkey.bank.example": f"{key}; {tag}" for selector, tag in flags.items()}
    policies = {
        **dict.fromkeys(("bank.example", "example.test", "open.example", "by-helo.example", *BRANDS), "p=reject"),
        "shop.example": "p=quarantine",
        "strict.example": "p=reject; adkim=s; aspf=s",
        "watching.example": "p=none",
        "trial.example": "p=quarantine; t=y",
        "sampled.example": "p=quarantine; pct=10",
        "parent.example": "p=reject; sp=none",
        "child.example": "p=none; sp=reject",
        "ghost.example": "p=none; np=reject",
        "loud.example": "P = Reject ; rua=mailto:a@loud.example",
        "service.example": "p=reject; psd=y",
        "uni.example": "p=none",
        "lab.uni.example": "p=none; psd=n",
        "lax.test": "p=none",
    }
    return {
        **records,
        **{f"_dmarc.{domain}": f"v=DMARC1; {tags}" for domain, tags in policies.items()},
        **dict.fromkeys(("out.bank.example", "mail.strict.example", "example.test", "spf-only.test"), ONLY_GOOD),
        **dict.fromkeys(("real.ghost.example", *BRANDS), ONLY_GOOD),
        "bank.example": "v=spf1 include:out.bank.example -all",
        "evil.example": f"v=spf1 ip4:{OTHER_CLIENT} -all",
        "shop.example": f"v=spf1 ip4:{GOOD_CLIENT} ~all",
        "open.example": f"v=spf1 ip4:{GOOD_CLIENT} +all",
        "includes-open.example": "v=spf1 include:bare.example -all",
        "bare.example": "v=spf1 ALL",
        "halves.example": "v=spf1 ip4:0.0.0.0/1 ip4:128.0.0.0/1 -all",
        "by-ptr.example": "v=spf1 ptr -all",
        "by-mx.example": "v=spf1 mx -all",
        "by-a.example": "v=spf1 a:host.example -all",
        "by-helo.example": "v=spf1 a:%{h} -all",
        "by-user.example": "v=spf1 exists:%{l}.users.example -all",
        "broken.example": "v=spf1 ip4:nonsense %{",
        "bad._domainkey.bank.example": "v=DKIM1; p=AAAA",
        "revoked._domainkey.bank.example": "v=DKIM1; p=",
    }


ADDRESSES = {
    "host.example": f"{GOOD_CLIENT},2001:db8::1",
    "mail.example.net": GOOD_CLIENT,  # The tests' SMTP client gives this name in HELO.
    "ann.users.example": "127.0.0.2",
    **dict.fromkeys(("2.0.0.127.clients.example", "99.113.0.203.clients.example"), "127.0.0.2"),
    "1." + "0." * 23 + "8.b.d.0.1.0.0.2.clients.example": "127.0.0.4",
    **dict.fromkeys(("test.domains.example", "lure.example.domains.example"), "127.0.1.2"),
    **dict.fromkeys(("bad.pages.example.domains.example", "xn--bcher-kva.example.domains.example"), "127.0.1.2"),
}
WILDCARDS = {
    "refusing.example": "127.255.255.254",
    "blocked.example": "127.0.0.1",
    "everything.example": "127.0.0.2",
    "parked.example": "192.0.2.80",
}
SETTINGS = "\n".join(
    (
        "mx-host=by-mx.example,host.example",
        # Names under these fail, since dnsmasq is told to pass them on and has no server to pass them to.
        "server=/failing.example/in-addr.arpa/#\nserver=/_dmarc.plain.example/#",
        *(f"host-record={name},{address}" for name, address in ADDRESSES.items()),
        *(f"address=/{name}/{address}" for name, address in WILDCARDS.items()),
    )
)
