import subprocess
import sys

from tests.rigs import corpora
from tests.rigs.machine import CHECKOUT


def test_damaged_real_mail_crashes_nothing():
    corpora.unpacked("recent-spam")  # This skips the test if the corpus is missing.
    command = [sys.executable, "-m", "tests.mail.mutations", "1000", "recent-spam"]
    ran = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.startswith("1,000 mutations")
