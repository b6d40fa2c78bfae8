"""Decide what to believe about a request: X-Forwarded headers only from the proxy, and only our own host names."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.wrappers import Response

from milterd.config import WebConfig
from milterd.mail.addresses import is_in_networks

_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*/?", re.ASCII)


class Front:
    def __init__(self, app: WSGIApplication, listen_host: str, config: WebConfig) -> None:
        self.app = app
        self._proxied = ProxyFix(app, x_for=1, x_proto=1, x_prefix=1)
        self._proxies = [config.proxy] if config.proxy else []
        self._names = {"localhost", listen_host.lower(), socket.gethostname().lower()}
        self._path = urlsplit(config.url or "").path.rstrip("/")
        if config.url:
            self._names.add(urlsplit(config.url).hostname or "localhost")

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at our address, and so reach us from a browser. It cannot use ours."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        return False

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if is_in_networks(environ.get("REMOTE_ADDR", ""), self._proxies):
            if _PREFIX.fullmatch(environ.get("HTTP_X_FORWARDED_PREFIX", "")):
                return self._proxied(environ, start_response)
            refusal = Response("X-Forwarded-Prefix is not a plain path; set it like /milterd in the proxy.\n", 400)
        elif self._is_ours(environ.get("HTTP_HOST", "")):
            if environ.get("HTTP_X_FORWARDED_PREFIX", "").rstrip("/") == self._path:  # This is only what web.url says.
                environ["SCRIPT_NAME"] = self._path
            return self.app(environ, start_response)
        else:
            refusal = Response("This is not the page's host name; use its IP address, or set web.proxy.\n", 421)
        return refusal(environ, start_response)
