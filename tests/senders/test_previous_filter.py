"""The manual's recipe for rspamd before milterd, with the real rspamd, and what doctor says of such a filter."""

import re
import shutil
import signal

from milterd.config import Config, DnsConfig
from milterd.doctor.senders import check_resolver
from tests.rigs.daemon import Milter, Milterd
from tests.rigs.dns import Dnsmasq
from tests.rigs.machine import CHECKOUT, need_program, need_root
from tests.rigs.mail import HAM
from tests.rigs.postfix import Postfix, milter_setting
from tests.senders.support import GOOD_CLIENT, header, reason

LISTED_CLIENT = "203.0.113.9"
RSPAMD_CONF = """\
.include "$CONFDIR/metrics.conf"
.include "$CONFDIR/actions.conf"
options {{
  filters = ""; explicit_modules = []; disable_monitoring = true; disable_hyperscan = true;
  url_tld = "$LOCAL_CONFDIR/suffixes"; dns {{ nameserver = ["127.0.0.1"]; }}
}}
logging {{ type = "console"; level = "error"; }}
lua = "$RULESDIR/rspamd.lua";
modules {{ path = "$PLUGINSDIR/multimap.lua"; }}
multimap {{ LISTED {{ type = "ip"; map = ["{listed}"]; }} }}
group "test" {{ symbols {{ LISTED {{ weight = 20; }} }} }}
worker "rspamd_proxy" {{
  bind_socket = "{socket} mode=0666"; count = 1; milter = yes;
  .include(priority=1,duplicate=merge) "$LOCAL_CONFDIR/local.d/worker-proxy.inc"
}}
"""


class BlocklistRspamd(Milter):
    """It has the files that docs/migrating.md gives, and one blocklist. It runs in an empty network namespace."""

    stop_signal = signal.SIGKILL  # It takes seconds over any other.

    def __init__(self):
        super().__init__()
        need_root("rspamd")
        self._program = need_program("rspamd", "rspamd")

    def prepare(self):
        super().prepare()
        recipe = re.findall(r"# /etc/rspamd/(\S+)\n([^#`]*)", (CHECKOUT / "docs/migrating.md").read_text())
        main = RSPAMD_CONF.format(listed=LISTED_CLIENT, socket=self.address)
        for name, text in [*recipe, ("rspamd.conf", main), ("suffixes", "com\n")]:
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)
        shutil.chown(self.directory, "_rspamd")

    def command(self):
        folders = [f"--var={name}={self.directory}" for name in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        rspamd = [self._program, "-f", "-u", "_rspamd", "-g", "_rspamd", "-c", self.directory / "rspamd.conf", *folders]
        offline = f'{need_program("ip", "iproute2")} link set lo up && exec "$@"'
        return ["unshare", "--net", "sh", "-c", offline, "sh", *rspamd]


def test_mail_that_rspamds_blocklist_flags_is_tagged_whether_or_not_milterd_is_trained(trained_store, tmp_path):
    with BlocklistRspamd() as rspamd:
        for store in (trained_store, tmp_path / "untrained"):
            with Milterd(store, {"policy": {"previous_filter": True, "reject_at": 5}}) as daemon:
                milters = f"smtpd_milters = {milter_setting(rspamd.address)}, {milter_setting(daemon.address)}"
                with Postfix(main_cf=milters) as postfix:
                    assert postfix.send(b"X-Spam: No\nX-Spam-Flag: NO\n" + HAM, client=LISTED_CLIENT).code == 250
                    (phish,) = postfix.wait_for_mail()
                    postfix.send(HAM, client=GOOD_CLIENT)
                    good = postfix.wait_for_mail(count=2)[-1]

            assert [header(phish, name) for name in ("X-Spam-Flag", "X-Spam-Score", "X-Spam")] == ["YES", "5.0", ""]
            assert (reason(phish), reason(good), header(good, "X-Spam-Flag")) == ("previous-filter", "", "")


def test_doctor_tries_the_resolver(dns, tmp_path):
    def levels(server):
        config = Config(store=str(tmp_path), dns=DnsConfig((server.nameserver,)))
        return [finding.level for finding in check_resolver(config)]

    assert levels(dns) == ["ok"]
    with Dnsmasq({}) as dead:
        dead.signal(signal.SIGSTOP)
        assert levels(dead) == ["warning"]
