"""Limit the guessing of passwords, without letting one person's typing errors lock out the others."""

import threading
import time
from collections import deque
from typing import NamedTuple

FAILURE_SECONDS = 900
MAX_FAILURES_OF_NAME_AT_CLIENT = 5
MAX_FAILURES_OF_NAME = 20
MAX_FAILURES_OF_CLIENT = 100  # Behind `ssh -L` or a router, all of the staff are one client.


class _Attempt(NamedTuple):
    time: float
    client: str
    name: str


class Throttle:
    """It counts attempts before their passwords are checked, so that parallel guesses gain nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attempts: deque[_Attempt] = deque()

    def admit(self, client: str, name: str) -> bool:
        now = time.monotonic()
        with self._lock:
            while self._attempts and self._attempts[0].time < now - FAILURE_SECONDS:
                self._attempts.popleft()
            clients_of_name = [attempt.client for attempt in self._attempts if attempt.name == name]
            if (
                clients_of_name.count(client) >= MAX_FAILURES_OF_NAME_AT_CLIENT
                or len(clients_of_name) >= MAX_FAILURES_OF_NAME
                or sum(attempt.client == client for attempt in self._attempts) >= MAX_FAILURES_OF_CLIENT
            ):
                return False
            self._attempts.append(_Attempt(now, client, name))
            return True

    def forgive(self, client: str, name: str) -> None:
        with self._lock:
            self._attempts = deque(past for past in self._attempts if (past.client, past.name) != (client, name))
