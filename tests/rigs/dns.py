"""Debian's dnsmasq on loopback, as the only resolver that tests use, and a signer whose key it publishes."""

import base64
import functools
import re
import subprocess

import dkim
import nacl.signing

from tests.rigs.machine import LOOPBACK, free_port, need_program
from tests.rigs.processes import Server, accepts_connections

ED25519_KEY = nacl.signing.SigningKey(b"a key that only the tests use...")


@functools.cache
def _rsa_key():
    """Return a private key in PEM, and its public key in base64."""
    openssl = need_program("openssl", "openssl")
    private = subprocess.run([openssl, "genrsa", "2048"], capture_output=True, check=True).stdout
    public = subprocess.run([openssl, "rsa", "-pubout", "-outform", "DER"], input=private, capture_output=True).stdout
    return private, base64.b64encode(public).decode()


def dkim_records(*domains):
    """Publish the selectors `rsa` and `ed` for each domain."""
    keys = {
        "rsa": f"v=DKIM1; p={_rsa_key()[1]}",
        "ed": f"v=DKIM1; k=ed25519; p={base64.b64encode(bytes(ED25519_KEY.verify_key)).decode()}",
    }
    return {f"{selector}._domainkey.{domain}": key for domain in domains for selector, key in keys.items()}


def signed(raw, domain, selector="rsa", canonicalize="relaxed/relaxed", **options):
    """Return the message, with LF line ends, under a signature of the domain."""
    if selector == "ed":
        key, options["signature_algorithm"] = base64.b64encode(bytes(ED25519_KEY)), b"ed25519-sha256"
    else:
        key = _rsa_key()[0]
    forms = tuple(canonicalize.encode().split(b"/"))
    return dkim.sign(raw, selector.encode(), domain.encode(), key, canonicalize=forms, linesep=b"\n", **options) + raw


class Dnsmasq(Server):
    """It serves TXT records, given by name, and says that no other name exists. `extra` adds lines to its settings."""

    def __init__(self, texts, extra=""):
        self._program, self._texts, self._extra = need_program("dnsmasq", "dnsmasq-base"), texts, extra

    def prepare(self):
        self.port = free_port()
        self.nameserver = f"{LOOPBACK}:{self.port}"
        lines = [
            *(f"port={self.port}", f"listen-address={LOOPBACK}", "bind-interfaces", "no-resolv", "no-hosts"),
            *("local=/#/", "log-queries", "pid-file=", self._extra),
        ]
        for name, text in self._texts.items():
            lines.append(f"txt-record={name}," + ",".join(f'"{piece}"' for piece in re.findall(".{1,200}", text)))
        (self.directory / "dnsmasq.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        return [self._program, "--no-daemon", f"--conf-file={self.directory / 'dnsmasq.conf'}"]

    def is_ready(self):
        return accepts_connections((LOOPBACK, self.port))

    @property
    def queries(self):
        """The names that have been asked for so far."""
        return re.findall(r"query\[\w+\] (\S+)", self.log)
