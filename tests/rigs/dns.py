"""The only resolvers that tests use, all on loopback, and a signer whose key they publish."""

import base64
import functools
import re
import socket
import subprocess
import threading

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


class _ExpiringSigner(dkim.DKIM):
    def gen_header(self, fields, *arguments, **options):
        expiry = [(b"x", b"%d" % self.expires)] if self.expires else []
        return super().gen_header([*fields[:-1], *expiry, fields[-1]], *arguments, **options)


def signed(raw, domain, selector="rsa", canonicalize="relaxed/relaxed", expires=None, **options):
    """Return the message, with LF line ends, under a signature of the domain."""
    if selector == "ed":
        key, options["signature_algorithm"] = base64.b64encode(bytes(ED25519_KEY)), b"ed25519-sha256"
    else:
        key = _rsa_key()[0]
    forms = tuple(canonicalize.encode().split(b"/"))
    signer = _ExpiringSigner(raw, signature_algorithm=options.pop("signature_algorithm", b"rsa-sha256"), linesep=b"\n")
    signer.expires = expires
    return signer.sign(selector.encode(), domain.encode(), key, canonicalize=forms, **options) + raw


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


def _serve(answer):
    """Call `answer(listener, question, client)` for each question, from now on. Return the name server's address."""
    listener = socket.socket(type=socket.SOCK_DGRAM)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    listener.bind((LOOPBACK, 0))

    def serve():
        while True:
            answer(listener, *listener.recvfrom(4096))

    threading.Thread(target=serve, daemon=True).start()
    return f"{LOOPBACK}:{listener.getsockname()[1]}"


@functools.cache
def nameless_resolver():
    """Return a name server that says of every name that it does not exist. It lives as long as this process."""
    no_such_name = b"\x81\x83\0\1\0\0\0\0\0\0"

    def answer(listener, question, client):
        end = question.index(b"\0", 12) + 5
        listener.sendto(question[:2] + no_such_name + question[12:end], client)

    return _serve(answer)


def slow_resolver(dnsmasq, seconds):
    """Return a name server that gives dnsmasq's answers late."""

    def answer(listener, question, client):
        with socket.socket(type=socket.SOCK_DGRAM) as upstream:
            upstream.sendto(question, (LOOPBACK, dnsmasq.port))
            threading.Timer(seconds, listener.sendto, (upstream.recv(4096), client)).start()

    return _serve(answer)
