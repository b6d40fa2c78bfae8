"""Tell systemd how the service is doing, by the protocol of sd_notify(3)."""

import os
import socket
from contextlib import suppress


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address[0] == "@" else address
            channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, target)
