"""Print the package's copyright file, with the licence of each library in the environment that runs this."""

import re
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from importlib.resources import files
from pathlib import Path

OPENING = """\
This package holds milterd and, under /usr/lib/milterd, the Python libraries
listed below. Each library stays under its own licence, whose text follows the
list. Each one's source is published on PyPI under that name and version.
The full texts of the GNU and Apache licences are in /usr/share/common-licenses.

psycopg-binary carries these shared libraries, in psycopg_binary.libs:
  libpq                     PostgreSQL Licence
  libssl, libcrypto         OpenSSL: Apache-2.0
  libkrb5 and its parts     MIT Kerberos: MIT and BSD licences
  libcom_err                MIT
  libldap, liblber          OpenLDAP Public License 2.8
  libsasl2                  Cyrus SASL: Carnegie Mellon's BSD licence
  libkeyutils, libcrypt     LGPL-2.1-or-later
"""
RULE = "=" * 79
LICENCE_FILE = re.compile(r"(?i)\.dist-info/(licenses/.*|(licen[cs]e|copying|notice|authors)[^/]*)$")


def licence_name(library: Distribution) -> str:
    metadata = library.metadata
    classified = [line.rpartition(" :: ")[2] for line in metadata.get_all("Classifier", []) if "License ::" in line]
    stated = metadata.get("License-Expression") or ", ".join(classified) or metadata.get("License", "")
    return stated.partition("\n")[0]


def licence_texts(library: Distribution) -> Iterator[str]:
    for file in library.files or []:
        if LICENCE_FILE.search(str(file)):
            yield file.read_binary().decode(errors="replace").strip()


def main() -> None:
    libraries = sorted(
        (found for found in distributions() if found.name != "milterd"), key=lambda one: one.name.lower()
    )
    print(OPENING)
    for library in libraries:
        print(f"{library.name} {library.version}: {licence_name(library) or 'see its text below'}")
    for notice in sorted(Path(str(files("milterd"))).rglob("CREDITS")):
        print(f"\n{RULE}\nData within milterd\n\n{notice.read_text().strip()}")
    for library in libraries:
        texts = list(licence_texts(library))
        if not (texts or licence_name(library)):
            sys.exit(f"{library.name} states no licence, so it cannot be bundled")
        print(f"\n{RULE}\n{library.name} {library.version}\n")
        print(*texts or [f"It ships no licence text, and declares: {licence_name(library)}"], sep="\n\n")


if __name__ == "__main__":
    main()
