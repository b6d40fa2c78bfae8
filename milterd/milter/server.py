"""Run libmilter in a worker."""

import socket
import threading

import milter

from milterd.filtering.pipeline import Pipeline
from milterd.milter.callbacks import Callbacks
from milterd.milter.listener import stop_accepting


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
        stop_accepting(self._listener)
