"""Run the Dovecot tests against Debian 13's Dovecot 2.4: python -m scripts.check_dovecot_2_4 [ROOT] [PYTEST OPTIONS]

It needs root. Without ROOT, a Debian 13 root is made in the cache, which takes a few minutes at first.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rigs import debian13

PACKAGES = ("dovecot-imapd", "dovecot-lmtpd", "dovecot-sieve", "spamc")
TESTS = ("tests/training/test_servers.py", "tests/dovecot", "tests/recall/test_recall.py")
# That test drops root's rights, without which no program can enter the Debian 13 root.
LEFT_OUT = ("-k", "not works_with_the_units_rights")


def main() -> int:
    options = sys.argv[1:]
    root = Path(options.pop(0)) if options and not options[0].startswith("-") else debian13.root_with(*PACKAGES)
    with tempfile.TemporaryDirectory() as programs:
        for name in ("dovecot", "doveadm", "doveconf", "sievec"):
            *enter, script = debian13.inside(
                root, ["/usr/bin/env", "PATH=/usr/sbin:/usr/bin", name], [tempfile.gettempdir()]
            )
            wrapper = shlex.join([*enter, f'{script} "$@"', name])
            Path(programs, name).write_text(f'#!/bin/sh\nexec {wrapper} "$@"\n')
            Path(programs, name).chmod(0o755)
        path = f"{programs}:{os.environ['PATH']}:/usr/sbin"
        return subprocess.run(
            [sys.executable, "-m", "pytest", *TESTS, *LEFT_OUT, *options], env=os.environ | {"PATH": path}
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
