"""The Sieve script that reports moves. It is written from the folder names that training uses.

After a change to those names, run: python -m scripts.write_report_sieve > config/dovecot/report-move.sieve
"""

import textwrap
from collections.abc import Sequence

from milterd.mailboxes.names import ARCHIVE_NAMES, JUNK_NAMES, TRASH_NAMES, folded

_SCRIPT = r"""# Runs when a user puts a message in a folder. `python -m scripts.write_report_sieve` writes this file.
require ["copy", "environment", "imap4flags", "imapsieve", "regex", "special-use", "variables",
  "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

# Some mail programs move a message by uploading it and deleting the old copy. milterd tells that from a migration.
set "way" "move";
if environment :is "imap.cause" "APPEND" {
  if not exists "X-Milterd" { stop; }
  set "way" "append";
} elsif environment :matches "vnd.dovecot.mailbox-from" "*" {
  set "source" "${1}";
}
if environment :matches "imap.mailbox" "*" { set "target" "${1}"; }
if environment :matches "imap.user" "*" { set "user" "${1}"; }

# A folder is known by its special-use flag, or by the last part of its name. An archive may have folders under it.
if string :regex "${source}" "([^./]*)$" { set :lower "source_name" "${1}"; }
if string :regex "${target}" "(([^./]*)[./])?([^./]*)$" {
  set :lower "parent_name" "${2}";
  set :lower "target_name" "${3}";
}
if string :regex "${target}" "^(INBOX[./])?([^./]*)" {
  set "top" "${0}";
  set :lower "top_name" "${2}";
}

# Some mail programs delete a message into a folder under Trash that is named after the one that it was in.
if string :is ["${parent_name}", "${target_name}"] [
@TRASH@
] {
  stop;
}

if anyof (specialuse_exists "${target}" "\\Junk", string :is "${target_name}" [
@JUNK@
]) {
  # A mail program's own filter marks as junk what nobody has read.
  if allof (string "${way}" "move", hasflag ["Junk", "$Junk"], not hasflag "\\Seen") { set "way" "program"; }
  pipe :copy "milterd-report" ["spam", "${user}", "${way}"];
  stop;
}

# Only a move from a junk folder to the inbox or an archive is a rescue. An unknown folder may be another junk folder.
if allof (
  anyof (
    string :is "${target}" "INBOX",
    specialuse_exists "${target}" "\\Archive",
    specialuse_exists "${top}" "\\Archive",
    string :is ["${top_name}", "${target_name}"] [
@ARCHIVE@
  ]),
  anyof (string "${way} ${target}" "append INBOX", allof (string "${way}" "move", anyof (
    specialuse_exists "${source}" "\\Junk",
    string :is "${source_name}" [
@JUNK@
  ])))
) {
  pipe :copy "milterd-report" ["ham", "${user}", "${way}"];
}
"""


def _spellings(name: str) -> list[str]:
    """Sieve puts only the letters A to Z in lower case, so other letters need each usual form spelled out."""
    forms = [name, name.capitalize(), name.title(), name.upper(), *filter(str.isascii, [folded(name)])]
    return list(dict.fromkeys(form.encode().lower().decode() for form in forms))


def _listed(names: Sequence[str]) -> str:
    quoted = ", ".join('"{}"'.format(form.replace(" ", "\0")) for name in names for form in _spellings(name))
    lines = textwrap.fill(quoted, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return lines.replace("\0", " ")


def report_script() -> str:
    script = _SCRIPT
    for mark, names in (("@JUNK@", JUNK_NAMES), ("@TRASH@", TRASH_NAMES), ("@ARCHIVE@", ARCHIVE_NAMES)):
        script = script.replace(mark, _listed(names))
    return script


if __name__ == "__main__":
    print(report_script(), end="")
