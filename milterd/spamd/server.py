"""The spamd socket, for spamc, Exim and Dovecot. It gives the milter's verdicts, but never holds or rejects.

A fault in a scan is answered as a score of 0, because any error would make Exim defer the message.
"""

import logging
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path

from milterd.corrections.correction import Way
from milterd.errors import MilterdError
from milterd.filtering.buffer import Buffer
from milterd.filtering.pipeline import Pipeline
from milterd.samples.reports import Reporter
from milterd.spamd import protocol
from milterd.spamd.mail import Mail
from milterd.spamd.protocol import PIECE_BYTES, Code, Refusal, Request
from milterd.storage.outbox import OutboxFullError
from milterd.system.threads import TimeLimit
from milterd.text import printable

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
"""For each worker. More wait in the listener's backlog."""
SILENCE_SECONDS = 10.0
TRANSFER_SECONDS = 30.0
_LINGER_SECONDS = 2.0
_TICK_SECONDS = 0.25

_SYMBOLS = {"pass": "HAM", "tag": "SPAM", "unscanned": "NOT_SCANNED"}
_ANSWER_SECONDS = 1.5


def _allow_until(connection: socket.socket, deadline: float) -> None:
    remaining = deadline - time.monotonic()
    if remaining <= 0:
        raise TimeoutError
    connection.settimeout(min(remaining, SILENCE_SECONDS))


def _pieces(connection: socket.socket, seconds: float) -> Iterator[bytes]:
    """Yield what the client sends, until it hangs up or its time is over."""
    deadline = time.monotonic() + seconds
    _allow_until(connection, deadline)
    while piece := connection.recv(PIECE_BYTES):
        yield piece
        _allow_until(connection, deadline)


def receive(connection: socket.socket, write: Callable[[bytes], object]) -> Request | None:
    """None if the client hangs up without a word, as a port check does."""
    pieces = _pieces(connection, TRANSFER_SECONDS)
    try:
        return protocol.read_request(first, pieces, write) if (first := next(pieces, b"")) else None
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
    for _ in _pieces(connection, _LINGER_SECONDS):
        pass


class SpamdServer:
    def __init__(self, listener: socket.socket, pipeline: Pipeline) -> None:
        self._listener, self._pipeline = listener, pipeline
        self._path = Path(listener.getsockname()) if listener.family == socket.AF_UNIX else None
        self._is_open_to_all = False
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
            self._pipeline.in_flight.add(connection)
            with suppress(RuntimeError):  # No new thread could start, so it waits for one that there is.
                self._threads.submit(self._serve, connection)

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError):  # A daemon that stops removes the socket first, and then its last mode counts.
            self._is_open_to_all = bool(self._path and self._path.stat().st_mode & stat.S_IWOTH)
        try:
            # An OSError here is the client's going, and there is nobody left to answer.
            with suppress(OSError), connection, closing(Buffer(self._pipeline.store.held)) as buffer:
                _send(connection, self._reply(connection, buffer))
        finally:
            self._pipeline.in_flight.discard(connection)
            self._places.release()

    def _reply(self, connection: socket.socket, buffer: Buffer) -> Iterable[bytes]:
        request = None
        try:
            request = receive(connection, buffer.write)
            if request is None:
                return []
            if request.command == "PING":
                return [protocol.PONG]
            user, occasion = request.user
            if occasion == "delivery":
                return [self._answer(request, buffer, user)]
            if request.command == "TELL":
                return [self._tell(request, buffer, user, Way(occasion))]
            return self._judge(request, buffer)
        except Refusal as refusal:
            log.warning("spamd: refused %s: %s", request.command if request else "a request", refusal)
            return [refusal.reply()]
        except ConnectionError:
            return []
        except Exception:
            log.exception("spamd: a request failed")
        if request and request.command not in ("TELL", "PROCESS", "HEADERS"):
            self._pipeline.counters.count("unscanned")
            return [protocol.verdict_reply(request, 0.0, self._pipeline.config.policy.tag_at, 0)]
        return [Refusal(Code.EX_SOFTWARE, "the request failed; see milterd's log").reply()]

    def _judge(self, request: Request, buffer: Buffer) -> Iterable[bytes]:
        config = self._pipeline.config
        mail = Mail(buffer, config.milter.scan_seconds)
        result = self._pipeline.filter(mail.envelope(), mail)
        action, edits = result.decision.overall.action, result.edits
        # Clients act on the score, and in shadow mode nothing may be done to mail on our word.
        score = 0.0 if config.policy.shadow else result.decision.overall.score or 0.0

        # Exim copies a report into headers that rules search, so it holds nothing from the message.
        body, rest = b"", buffer.size
        if request.command == "SYMBOLS":
            symbol = "SHADOW" if config.policy.shadow else _SYMBOLS[action]
            body = f"{'GTUBE,' if result.scan.gtube and score else ''}MILTERD_{symbol}".encode()
        elif request.command == "REPORT" or (request.command == "REPORT_IFSPAM" and score and action == "tag"):
            body = f"milterd: {edits.add['X-Milterd']}\n".encode()
        elif request.command in ("HEADERS", "PROCESS"):
            if buffer.fault:
                raise Refusal(Code.EX_TEMPFAIL, buffer.fault)
            body = mail.edited(edits, headers_only=request.command == "HEADERS")
            rest = mail.end_of_headers if request.command == "PROCESS" else buffer.size
        opening = protocol.verdict_reply(request, score, config.policy.tag_at, len(body) + buffer.size - rest)
        return chain([opening + body], buffer.pieces(rest))

    def _answer(self, request: Request, buffer: Buffer, login: str) -> bytes:
        """Give Dovecot the verdict of the mailbox into which it is delivering."""
        self._check_guarded("a mailbox's question")
        try:
            answer = self._pipeline.answer(buffer.read(0, PIECE_BYTES), login, TimeLimit(_ANSWER_SECONDS))
        except (MilterdError, TimeoutError) as error:
            raise Refusal(Code.EX_DATAERR, f"the headers decide for {login}: {error}") from None
        outcome, body = answer.outcome, answer.text.encode()
        return protocol.verdict_reply(request, outcome.score or 0.0, outcome.tag_at, len(body)) + body

    def _check_guarded(self, what: str) -> None:
        """The protocol has no authentication, so only the socket's permissions keep a stranger from being any user."""
        if self._path is None:
            raise Refusal(Code.EX_NOPERM, f"{what} is not accepted over TCP; set spamd.socket to a unix socket")
        if self._is_open_to_all:
            raise Refusal(Code.EX_NOPERM, f"{self._path} is open to every user; give it mode 660, and set spamd.group")

    def _tell(self, request: Request, buffer: Buffer, user: str, way: Way) -> bytes:
        try:
            self._check_guarded("TELL")
            spam = protocol.told_label(request)
            reporter = _reporter(user)
            if buffer.fault:
                raise Refusal(Code.EX_TEMPFAIL, buffer.fault)
            self._pipeline.learn(Mail(buffer, self._pipeline.config.milter.scan_seconds), spam, reporter, way)
        except (OutboxFullError, OSError) as error:
            raise Refusal(Code.EX_TEMPFAIL, f"could not keep the label: {printable(error)}") from None
        except MilterdError as error:
            raise Refusal(Code.EX_DATAERR, str(error)) from None
        return protocol.told_reply(spam)


def _reporter(user: str) -> Reporter:
    try:
        return Reporter.user(user)
    except MilterdError as error:
        raise Refusal(Code.EX_NOUSER, str(error)) from None
