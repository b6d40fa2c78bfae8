"""The page as a process and as a thread, nginx in front of it, and Debian's chromium to use it with."""

import os
import re
import threading
import time
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from werkzeug.serving import make_server

from milterd.quarantine import links
from milterd.web.app import create_app
from tests.rigs.daemon import MILTERD
from tests.rigs.machine import CHECKOUT, LOOPBACK, free_port, need_program, public_directory, wait_until
from tests.rigs.processes import Server, accepts_connections

NAME, PASSWORD = "admin", "correct horse"
WEB_URL = "https://mail.example.test/milterd/"
DESKTOP, PHONE = (1280, 800), (360, 740)


def path_for(site, address, now=None):
    with site.database.writing() as connection:
        link = links.new_link(site.config, connection, address, now or time.time())
    return "/" + link.removeprefix(WEB_URL).strip("/")


class Page(Server):
    def __init__(self, *site_options, environment=None):
        self._options, self._environment = site_options, environment or {}
        self.address = (LOOPBACK, free_port())
        self.url = "http://{}:{}".format(*self.address)

    def command(self):
        return [*MILTERD, "web", "--listen", self.url.removeprefix("http://"), *self._options]

    def spawn_options(self):
        return {"env": os.environ | self._environment}

    def is_ready(self):
        return accepts_connections(self.address)


@contextmanager
def page_in_thread(site):
    """Yield the page's URL. This starts far sooner than `Page`, and a test can patch what the page uses."""
    server = make_server(LOOPBACK, 0, create_app(site, LOOPBACK), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://{LOOPBACK}:{server.port}"
    finally:
        server.shutdown()


class Nginx(Server):
    """It serves a page below /milterd/, with the lines from the docs."""

    def __init__(self, port, page):
        self._program, self._address, self._page = need_program("nginx", "nginx-light"), (LOOPBACK, port), page

    def prepare(self):
        location = re.search(r"(?s)```nginx\n(.*?)```", (CHECKOUT / "docs/review-page.md").read_text())[1]
        location = location.replace("http://127.0.0.1:9811", self._page.url)
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        server = "server {{ listen {}:{}; {} }}".format(*self._address, location)
        (self.directory / "nginx.conf").write_text(
            f"daemon off; pid pid; error_log stderr; events {{}} http {{ access_log off; {folders} {server} }}"
        )

    def command(self):
        return [self._program, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]

    def is_ready(self):
        return accepts_connections(self._address)


class Browser(webdriver.Chrome):
    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return [element.text for element in self.find_elements(By.CSS_SELECTOR, selector)]

    def press(self, *keys):
        webdriver.ActionChains(self, duration=0).send_keys(*keys).perform()

    @contextmanager
    def loading(self):
        """Wait for the page that the block leads to."""

        def is_loaded():
            try:
                return self.execute_script("return !window.isOld && document.readyState === 'complete'")
            except WebDriverException:  # Between two documents.
                return False

        self.execute_script("window.isOld = true")
        yield
        wait_until(is_loaded, "the next page")

    def settle(self):
        """Skip the moment in which a new page ignores the rest of a double tap."""
        self.execute_script("document.getAnimations().forEach(animation => animation.finish())")

    def click(self, selector):
        self.settle()
        self.one(selector).click()

    def follow(self, selector):
        with self.loading():
            self.click(selector)

    def tap(self, selector, again_after=0):
        """Touch a control and wait for the next page. With `again_after` seconds, touch the same spot twice."""

        def touch():
            for kind, points in (("touchStart", [spot]), ("touchEnd", [])):
                self.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        self.settle()
        spot = self.execute_script(
            """arguments[0].scrollIntoView({block: "center"});
            const box = arguments[0].getBoundingClientRect();
            return {x: box.x + 9, y: box.y + 9}""",
            self.one(selector),
        )
        with self.loading():
            touch()
        if again_after:
            # The page is shown as it would be by then if it had come at once, however slow this machine is.
            rewind = "document.getAnimations().forEach(one => { one.pause(); one.currentTime = arguments[0] })"
            self.execute_script(rewind, 1000 * again_after)
            self.execute_script("addEventListener('click', (event) => (window.hit = event.target.localName), true)")
            touch()
            wait_until(lambda: self.execute_script("return window.hit"), "the second touch", timeout=10)
            assert self.execute_script("return document.getElementById('busy').hidden")

    def follow_key(self, key):
        with self.loading():
            self.press(key)

    def visit(self, url):
        with self.loading():
            self.get(url)

    def fill(self, **fields):
        for name, value in fields.items():
            self.one(f"[name={name}]:not([type=hidden])").clear()
            self.one(f"[name={name}]:not([type=hidden])").send_keys(value)

    def log_in(self, url=None, name=NAME, password=PASSWORD):
        if url:
            self.visit(url)
        self.fill(name=name, password=password)
        self.follow("button")

    def search(self, words):
        self.fill(q=words)
        self.follow(".search button")

    def ids(self, selector=".row"):
        """Return the ID of the message that each such row opens."""
        script = "return [...document.querySelectorAll(arguments[0])].map(row => row.querySelector('.open').pathname)"
        return [path.rpartition("/")[2] for path in self.execute_script(script, selector)]

    def focused(self):
        return self.ids(".row:focus-within")

    def ticked(self):
        return self.ids(".row:has(:checked)")

    def is_in_sight(self, selector):
        script = "const box = arguments[0].getBoundingClientRect(); return box.top >= 0 && box.bottom <= innerHeight"
        return self.one(selector).is_displayed() and self.execute_script(script, self.one(selector))

    def fits_width(self):
        return self.execute_script("const page = document.documentElement; return page.scrollWidth <= page.clientWidth")

    def resize(self, width, height, touch=False):
        self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": touch})
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = need_program("chromium", "chromium")
    service = webdriver.ChromeService(need_program("chromedriver", "chromium-driver"))
    options.page_load_strategy = "none"  # Otherwise no key can be pressed while a page is on its way.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with public_directory() as profile:
        for argument in (
            *("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu", f"--user-data-dir={profile}"),
            *("--disable-background-networking", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"),
        ):
            options.add_argument(argument)
        with Browser(options, service) as browser:
            browser.resize(*DESKTOP)
            yield browser
