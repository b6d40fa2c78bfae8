"""The spamd socket, for spamc, Exim and Dovecot. It gives the milter's verdicts, but never holds or rejects.

A fault in a scan is answered as a score of 0, because any error would make Exim defer the message.
"""

import logging
import socket
import stat
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from milterd.decisions.records import new_reference
from milterd.errors import MilterdError
from milterd.filtering.pipeline import Service
from milterd.filtering.policy import Decision, Scan
from milterd.learning.reports import OutboxFullError, Reporter
from milterd.spamd import protocol
from milterd.spamd.mail import Mail, Spool
from milterd.spamd.protocol import PIECE_BYTES, Code, Refusal, Request, RequestParser
from milterd.text import printable

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
"""For each worker. More wait in the listener's backlog."""
SILENCE_SECONDS = 10.0
TRANSFER_SECONDS = 30.0
_LINGER_SECONDS = 2.0
_TICK_SECONDS = 0.25

_SYMBOLS = {"pass": "HAM", "tag": "SPAM", "not-ready": "NOT_READY", "unscanned": "NOT_SCANNED"}


def _allow_until(connection: socket.socket, deadline: float) -> None:
    remaining = deadline - time.monotonic()
    if remaining <= 0:
        raise TimeoutError
    connection.settimeout(min(remaining, SILENCE_SECONDS))


def receive(connection: socket.socket, parser: RequestParser) -> Request | None:
    """None if the client hangs up without a word, as a port check does."""
    deadline, has_spoken = time.monotonic() + TRANSFER_SECONDS, False
    try:
        while True:
            _allow_until(connection, deadline)
            data = connection.recv(PIECE_BYTES)
            if not (data or has_spoken):
                return None
            if request := parser.feed(data):
                return request
            has_spoken = True
    except TimeoutError:
        limits = f"{TRANSFER_SECONDS:g} s in all, and {SILENCE_SECONDS:g} s of silence"
        raise Refusal(Code.EX_TIMEOUT, f"the request stalled; it is allowed {limits}") from None


def _send(connection: socket.socket, reply: Iterable[bytes]) -> None:
    deadline = time.monotonic() + TRANSFER_SECONDS
    for piece in reply:
        _allow_until(connection, deadline)
        connection.sendall(piece)
    # Closing with bytes unread would reset the connection, and the client might never see the reply.
    connection.shutdown(socket.SHUT_WR)
    deadline = time.monotonic() + _LINGER_SECONDS
    _allow_until(connection, deadline)
    while connection.recv(PIECE_BYTES):
        _allow_until(connection, deadline)


class SpamdServer:
    def __init__(self, listener: socket.socket, service: Service) -> None:
        self._listener, self._service = listener, service
        self._path = Path(listener.getsockname()) if listener.family == socket.AF_UNIX else None
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._threads = ThreadPoolExecutor(MAX_CONNECTIONS, "spamd")
        self._stopping = threading.Event()
        # With a timeout, a worker that loses the race for a connection goes back to waiting, and can be stopped.
        listener.settimeout(_TICK_SECONDS)
        self._acceptor = threading.Thread(target=self._accept, name="spamd-accept", daemon=True)
        self._acceptor.start()

    def stop_accepting(self) -> None:
        """Leave new connections to the other workers. Those already taken are then all in `in_flight`."""
        self._stopping.set()
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        while not self._stopping.is_set():
            if not self._places.acquire(timeout=_TICK_SECONDS):
                continue
            try:
                connection, _ = self._listener.accept()
            except OSError as error:
                self._places.release()
                if not isinstance(error, TimeoutError):
                    log.error("spamd: cannot take a connection: %s", error)
                    self._stopping.wait(1)
                continue
            self._service.in_flight.add(connection)
            with suppress(RuntimeError):  # No new thread could start, so it waits for one that there is.
                self._threads.submit(self._serve, connection)

    def _serve(self, connection: socket.socket) -> None:
        try:
            # An OSError here is the client's going, and there is nobody left to answer.
            with suppress(OSError), connection, closing(Spool(self._service.store.held)) as spool:
                _send(connection, self._reply(connection, spool))
        finally:
            self._service.in_flight.discard(connection)
            self._places.release()

    def _reply(self, connection: socket.socket, spool: Spool) -> Iterable[bytes]:
        request = None
        try:
            request = receive(connection, RequestParser(spool.write))
            if request is None:
                return []
            if request.command == "PING":
                return [protocol.PONG]
            return [self._tell(request, spool)] if request.command == "TELL" else self._judge(request, spool)
        except Refusal as refusal:
            log.warning("spamd: refused %s: %s", request.command if request else "a request", refusal)
            return [refusal.reply()]
        except ConnectionError:
            return []
        except Exception:
            log.exception("spamd: a request failed")
        if request and request.command not in ("TELL", "PROCESS", "HEADERS"):
            self._service.counters.count("unscanned")
            return [protocol.verdict_reply(request, 0.0, 0)]
        return [Refusal(Code.EX_SOFTWARE, "the request failed; see milterd's log").reply()]

    def _judge(self, request: Request, spool: Spool) -> Iterable[bytes]:
        service, policy, mail = self._service, self._service.policy, Mail(spool)
        started, reference = time.monotonic(), new_reference()
        scan = Scan(fault=spool.fault) if spool.fault else service.scan(mail.outline)
        decision = policy.decide(scan)
        if decision.action in ("hold", "reject"):
            decision = Decision("tag", f"spamd does not {decision.action}")
        head, seconds = mail.head, time.monotonic() - started
        service.record(reference, decision, scan, head.headers, seconds, "spamd", "", *mail.envelope())
        edits = policy.edits(decision, scan, reference, head.headers)
        # Clients act on the score, and in shadow mode nothing may be done to mail on our word.
        score = 0.0 if policy.config.shadow else scan.score or 0.0

        # Exim copies a report into headers that rules search, so it holds nothing from the message.
        body, rest = b"", spool.size
        if request.command == "SYMBOLS":
            symbol = "SHADOW" if policy.config.shadow else _SYMBOLS[decision.action]
            body = f"{'GTUBE,' if scan.gtube and score else ''}MILTERD_{symbol}".encode()
        elif request.command == "REPORT" or (request.command == "REPORT_IFSPAM" and score and decision.action == "tag"):
            body = f"milterd: {dict(edits.add)['X-Milterd']}\n".encode()
        elif request.command in ("HEADERS", "PROCESS"):
            if spool.fault:
                raise Refusal(Code.EX_TEMPFAIL, spool.fault)
            body = mail.edited(edits, headers_only=request.command == "HEADERS")
            rest = head.end if request.command == "PROCESS" else spool.size
        return chain([protocol.verdict_reply(request, score, len(body) + spool.size - rest) + body], spool.pieces(rest))

    def _check_guarded(self) -> None:
        """TELL has no authentication, so the socket's permissions are all that keeps strangers from teaching."""
        if self._path is None:
            raise Refusal(Code.EX_NOPERM, "TELL is not accepted over TCP; set spamd.socket to a unix socket")
        if self._path.stat().st_mode & stat.S_IWOTH:
            raise Refusal(Code.EX_NOPERM, f"{self._path} is open to every user; give it mode 660, and set spamd.group")

    def _tell(self, request: Request, spool: Spool) -> bytes:
        try:
            self._check_guarded()
            spam = protocol.told_label(request)
            reporter = _reporter(request)
            if spool.fault:
                raise Refusal(Code.EX_TEMPFAIL, spool.fault)
            self._service.learn(Mail(spool).outline, spam, reporter)
        except (OutboxFullError, OSError) as error:
            raise Refusal(Code.EX_TEMPFAIL, f"could not keep the label: {printable(error)}") from None
        except MilterdError as error:
            raise Refusal(Code.EX_DATAERR, str(error)) from None
        return protocol.told_reply(spam)


def _reporter(request: Request) -> Reporter:
    try:
        return Reporter.user(request.headers.get("user", "anonymous"))
    except MilterdError as error:
        raise Refusal(Code.EX_NOUSER, str(error)) from None
