"""One rebuild, in a process of its own at low priority, so that its memory is returned. Settings come on stdin."""

import os
import sys

import msgspec

from milterd.config import Config
from milterd.errors import MilterdError
from milterd.models.trainer import apply_corrections
from milterd.storage.site import Site
from milterd.system.owner import as_owner
from milterd.system.processes import die_with_parent, start_logging
from milterd.text import printable

if __name__ == "__main__":
    die_with_parent()
    os.nice(10)
    start_logging()
    try:
        config = msgspec.json.decode(sys.stdin.buffer.read(), type=Config)
        with as_owner(config.store):
            apply_corrections(Site(config), wait=False)
    except (MilterdError, OSError, MemoryError) as error:
        print(printable(error) or "out of memory")  # The maintenance process logs it, and keeps it for `status`.
        sys.exit(1)
