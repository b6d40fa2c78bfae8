import os
import re

import pytest

from milterd.config import Config, MilterConfig, PolicyConfig
from milterd.doctor.postconf import Postfix
from milterd.doctor.previous_filter import check_previous_filter
from milterd.doctor.sendmail import Sendmail
from tests.rigs.machine import need_program

OURS = "inet:127.0.0.1:9810"
GONE = "list it again, or remove that setting, unless the filter runs in another way"


@pytest.mark.parametrize(
    ("milters", "is_set", "expected"),
    [
        (f"inet:localhost:11332, {OURS}", False, "set policy.previous_filter: true"),
        (f"unix:spamass/spamass.sock, {OURS}", False, "set policy.previous_filter: true"),
        (f"inet:localhost:4000, {OURS}", False, "set policy.previous_filter: true, unless it is no spam filter"),
        (f"inet:localhost:8891, {OURS}", False, ""),
        (f"inet:localhost:11332, {OURS}", True, ""),
        (f"{OURS}, inet:localhost:11332", True, "list it before milterd"),
        (f"inet:localhost:8891, {OURS}", True, GONE),
    ],
)
def test_doctor_notices_a_filter_whose_verdict_would_be_lost(tmp_path, milters, is_set, expected):
    need_program("postconf", "postfix")
    config = Config(milter=MilterConfig(socket=OURS), policy=PolicyConfig(previous_filter=is_set))
    (tmp_path / "main.cf").write_text(f"smtpd_milters = {milters}\n")
    (tmp_path / "master.cf").write_text("smtp inet n - n - - smtpd\n")
    sockets = [re.sub(r"inet:(.*):(\d+)", r"inet:\2@\1", socket) for socket in milters.split(", ")]
    (tmp_path / "cf").write_text("O InputMailFilters=one, two\nXone, S={}, F=T\nXtwo, F=, S={}\n".format(*sockets))
    for name in ("main.cf", "master.cf"):
        os.utime(tmp_path / name, (0, 0))  # Postfix waits until a new file is a little older.

    for server in (Postfix(config, tmp_path), Sendmail(config, tmp_path / "cf")):
        assert "".join(finding.fix for finding in check_previous_filter(config.policy, server.listeners)) == expected
