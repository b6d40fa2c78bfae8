"""Run the page on waitress, until a signal stops it."""

import logging
import signal
import sys

from waitress.server import create_server

from milterd.storage.site import Site
from milterd.system.listening import listen
from milterd.system.processes import notify
from milterd.system.sockets import HostPort
from milterd.web.actions import MAX_RELEASES
from milterd.web.app import MAX_REQUEST_BYTES, create_app

log = logging.getLogger(__name__)

_WATCHDOG_SECONDS = 5


def serve(site: Site, address: HostPort) -> None:
    server = create_server(
        create_app(site, address.host),
        sockets=[listen(address)],
        threads=MAX_RELEASES + 4,
        ident="milterd",
        max_request_header_size=MAX_REQUEST_BYTES,
        max_request_body_size=MAX_REQUEST_BYTES,
        channel_timeout=30,
        clear_untrusted_proxy_headers=False,  # The app reads them, and only from web.proxy, which may be a network.
    )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    # Python runs handlers on the thread that serves connections, so a stuck loop starves the watchdog.
    signal.signal(signal.SIGALRM, lambda *_: notify("WATCHDOG=1"))
    signal.setitimer(signal.ITIMER_REAL, 0.1, _WATCHDOG_SECONDS)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # waitress then lets running requests finish.
    log.info("the review page is at http://%s/", address)
    notify("READY=1")
    try:
        server.run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
