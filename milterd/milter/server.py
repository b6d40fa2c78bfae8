"""Run libmilter in a worker."""

import os
import socket
import threading

import milter

from milterd.filtering.pipeline import Pipeline
from milterd.milter.callbacks import Callbacks


class MilterServer:
    """libmilter serves the socket that `open_milter_socket` gave it, on threads of its own that never end."""

    def __init__(self, listener: socket.socket, pipeline: Pipeline) -> None:
        self._listener = listener
        Callbacks(pipeline).install()
        self._thread = threading.Thread(target=milter.main, name="libmilter", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def has_connections(self) -> bool:
        opened, closed = milter.getdiag()
        return bool(opened != closed)

    def stop_accepting(self) -> None:
        """Leave new connections to the other workers, by putting a socket that nobody knows in this one's place."""
        with socket.socket(socket.AF_UNIX) as unknown:
            unknown.bind("")
            unknown.listen()
            unknown.setblocking(False)
            os.dup2(unknown.fileno(), self._listener.fileno())
