"""The manual's lines for Exim, under real Exim."""

import re

from tests.made_up import case
from tests.rigs.exim import Exim
from tests.rigs.machine import CHECKOUT, NOBODY, need_root
from tests.spamd.site import SpamdSite


class EximByTheManual(Exim):
    def prepare(self):
        super().prepare()
        recipe = re.search(r"```\n(warn .*?)```", (CHECKOUT / "docs/spamd.md").read_text(), re.DOTALL)[1]
        config = self.directory / "exim.conf"
        config.write_text(re.sub(r"(?s)(?<=\nmessage:\n).*?(?=  accept\n)", lambda _: recipe, config.read_text()))


def test_no_forged_verdict_is_delivered(trained_store):
    need_root("Exim")
    forged = b"X-Milterd: forged\nX-Spam-Flag: forged\nX-Spam-Score: forged\nX-Bogosity: forged\n"
    with SpamdSite(trained_store, gid=NOBODY) as site, EximByTheManual(site.spamd) as exim:
        exim.send(forged + case("00-base-spam").read_bytes())
        (delivered,) = exim.wait_for_mail()
    assert b"forged" not in delivered
    assert b"X-Spam-Flag: YES" in delivered
