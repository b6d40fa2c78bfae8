"""The oldest libraries that pyproject.toml allows really work."""

import os
import re
import sys
import tomllib
import zlib

import pytest

from tests.rigs.machine import CHECKOUT, Unavailable, cached_directory, need_root, output_of

# Between them, these tests use each library in the ways that milterd does.
SELECTED = [
    "tests/mailboxes/test_formats.py",
    "tests/training/test_servers.py::test_any_folder_name_is_read",
    "tests/test_config.py",
]


def lowest_pins():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["postgresql"]
    return [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in wanted]


def install(folder):
    try:
        output_of(sys.executable, "-m", "pip", "install", "--quiet", "--use-pep517", "--target", folder, *lowest_pins())
    except RuntimeError as error:
        raise Unavailable(f"the oldest libraries cannot be installed on this Python: {error}") from None


def test_every_library_has_a_lowest_version():
    assert [pin for pin in lowest_pins() if "==" not in pin] == []


@pytest.mark.timeout(600)
def test_the_lowest_versions_pass_the_tests_that_use_them(tmp_path):
    need_root("Trying the oldest libraries against real servers")
    libraries = cached_directory(f"lowest-{zlib.crc32(repr([sys.version, lowest_pins()]).encode()):x}", install)
    environment = os.environ | {"PYTHONPATH": str(libraries)}
    assert str(libraries) in output_of(sys.executable, "-c", "import dns; print(dns.__file__)", env=environment)

    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/run", *SELECTED]
    environment.pop("PYTEST_XDIST_WORKER", None)
    assert " passed" in output_of(*command, env=environment, cwd=CHECKOUT)
