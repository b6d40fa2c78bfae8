"""The demonstration, and what the scripts say on a machine that they cannot use."""

import os
import subprocess
import sys

from tests.rigs.machine import CHECKOUT, need_program, output_of

DEMO = CHECKOUT / "scripts/demo.py"


def test_the_demo_tags_its_spam_and_passes_its_ham():
    _, spam, ham, _ = output_of(sys.executable, DEMO).split("\n\n")
    assert spam.startswith("SPAM: spam.eml")
    assert "+ X-Spam-Status: Yes" in spam
    assert ham.startswith("HAM: ham.eml")
    assert "+ X-Spam-Status: No" in ham


def test_the_demo_names_a_file_that_it_cannot_read(tmp_path):
    result = subprocess.run([sys.executable, DEMO, tmp_path / "gone.eml"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("demo: ")
    assert "gone.eml" in result.stderr


def test_an_unusable_python_is_refused_with_the_fix():
    script = f"source {CHECKOUT}/scripts/setup.sh; install_packages() {{ :; }}; install_build_tools"
    environment = os.environ | {"PYTHON": "false"}
    result = subprocess.run([need_program("bash", "bash"), "-c", script], env=environment, capture_output=True)
    assert result.returncode == 1
    assert b"is not Python 3.11 to 3.14" in result.stderr
