"""A private Sendmail in front of a milter.

It has no XCLIENT, so all its mail comes from loopback: set `policy.internal_networks: []` to have it scanned.
"""

from contextlib import suppress

from tests.rigs import packages
from tests.rigs.machine import LOOPBACK, NOBODY, free_port, need_root, output_of, wait_until
from tests.rigs.mta import DOMAIN, HOSTNAME, Mta

MILTER_TIMEOUTS = "T=C:5s;S:10s;R:30s;E:30s"

# An empty InputMailFilters on a listener means "the global list". So a listener without milters needs that
# list empty, which MAIL_FILTER leaves it, and the milter named on the other listeners.
SENDMAIL_MC = """\
include(`{cf}/m4/cf.m4')
OSTYPE(`linux')
define(`confDOMAIN_NAME', `{hostname}')
define(`QUEUE_DIR', `{directory}/queue')
define(`confPID_FILE', `{directory}/pid')
define(`STATUS_FILE', `{directory}/statistics')
define(`confSERVICE_SWITCH_FILE', `{directory}/service.switch')
define(`confCW_FILE', `/dev/null')
undefine(`ALIAS_FILE')
define(`confFORWARD_PATH', `')
define(`confDEF_USER_ID', `{nobody}:{nobody}')
define(`confDONT_BLAME_SENDMAIL', `TrustStickyBit,GroupWritableDirPathSafe,RunProgramInUnsafeDirPath')
define(`confDONT_PROBE_INTERFACES', `True')
define(`confTO_IDENT', `0')
define(`confQUEUE_LA', `999')
define(`confREFUSE_LA', `999')
define(`confMAX_HOP', `99')
define(`SMART_HOST', `local:elsewhere')
define(`LOCAL_MAILER_PATH', `{directory}/deliver')
define(`LOCAL_MAILER_ARGS', `deliver $u')
define(`LOCAL_MAILER_FLAGS', `Pn8')
MODIFY_MAILER_FLAGS(`LOCAL', `-w')
FEATURE(`no_default_msa')
FEATURE(`nocanonify')
FEATURE(`accept_unresolvable_domains')
MAIL_FILTER(`milterd', `S={socket}, {timeouts}')
DAEMON_OPTIONS(`Name=MTA, Addr={loopback}, Port={port}, InputMailFilters=milterd')
DAEMON_OPTIONS(`Name=release, Addr={loopback}, Port={release_port}')
{extra}
MAILER(`local')
MAILER(`smtp')
LOCAL_CONFIG
Cw{domain}
"""

DELIVER = """\
#!/bin/sh
set -e
copy=$(mktemp -p {maildir}/tmp)
{{ echo "Delivered-To: $1@{domain}"; cat; }} > "$copy"
mv "$copy" {maildir}/new
"""


class Sendmail(Mta):
    """Listens on `port` with the milter, and on `release_port` without it. `mc` is more lines of sendmail.mc."""

    def __init__(self, milter, *, release_port=None, mc=""):
        need_root("Sendmail")
        self._root = packages.unpacked("sendmail-bin", "sendmail-cf", "m4")
        self._socket = "inet:{1}@{0}".format(*milter) if isinstance(milter, tuple) else f"unix:{milter}"
        self._extra = mc
        self.release_port = release_port or free_port()

    def prepare(self):
        super().prepare()
        (self.directory / "queue").mkdir(mode=0o700)
        (self.directory / "service.switch").write_text("hosts files\n")
        (self.directory / "deliver").write_text(DELIVER.format(maildir=self.maildir, domain=DOMAIN))
        (self.directory / "deliver").chmod(0o755)
        cf = self._root / "usr/share/sendmail/cf"
        mc = SENDMAIL_MC.format(
            cf=cf,
            directory=self.directory,
            port=self.port,
            release_port=self.release_port,
            socket=self._socket,
            timeouts=MILTER_TIMEOUTS,
            hostname=HOSTNAME,
            domain=DOMAIN,
            loopback=LOOPBACK,
            nobody=NOBODY,
            extra=self._extra,
        )
        expanded = output_of(self._root / "usr/bin/m4", f"-D_CF_DIR_={cf}/", input=mc, **self.spawn_options())
        (self.directory / "sendmail.cf").write_text(expanded)

    def command(self):
        # Sendmail sleeps for a minute unless the machine's name is fully qualified and resolves.
        etc = {"hosts": f"{LOOPBACK} {HOSTNAME} localhost\n", "nsswitch.conf": "passwd: files\nhosts: files\n"}
        sendmail = [self._root / "usr/libexec/sendmail/sendmail", "-C", self.directory / "sendmail.cf", "-bD"]
        return packages.isolated(sendmail, self.directory, HOSTNAME, etc)

    def stop(self):
        # A delivery leaves the process tree, and would go on writing while the folder is removed.
        with suppress(TimeoutError):
            wait_until(lambda: not any((self.directory / "queue").glob("qf*")), timeout=10)
        return super().stop()

    def spawn_options(self):
        return {"env": packages.environment(self._root)}
