"""Notice a file appearing or being replaced in a folder."""

import logging
from collections.abc import Callable
from pathlib import Path

from watchdog.events import FileCreatedEvent, FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

log = logging.getLogger(__name__)


def watch(path: Path, on_change: Callable[[], None]) -> None:
    """Call `on_change` from watchdog's thread. Callers also poll: a watch goes deaf if its folder is replaced."""

    class Handler(FileSystemEventHandler):
        def on_any_event(self, event: FileSystemEvent) -> None:
            if str(path) in (event.src_path, event.dest_path):
                on_change()

    observer = Observer()
    # Only these events: reading the model must not trigger a reload, nor every database write wake this thread.
    observer.schedule(Handler(), str(path.parent), event_filter=[FileCreatedEvent, FileMovedEvent])
    try:
        observer.start()
    except OSError as error:
        log.warning("cannot watch %s (%s); checking it by polling instead", path, error.strerror)
