"""`milterd serve`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click
from msgspec.structs import replace

from milterd.cli.common import config_option, store_option
from milterd.config import MAX_WORKERS, Config
from milterd.config_file import load_config
from milterd.daemon.supervisor import Supervisor
from milterd.system.owner import as_caller, as_owner
from milterd.system.processes import start_logging

DEMO_SOCKET = "inet:127.0.0.1:8895"  # It is not the configured one, so that a trial takes no real mail.


@click.command()
@click.option("--socket", metavar="SPEC", help="unix:PATH, inet:PORT@HOST or inet:HOST:PORT.")
@click.option("--workers", type=click.IntRange(1, MAX_WORKERS), metavar="N", help="Scanning processes.")
@click.option("--demo", is_flag=True, help=f"Try the starter model with a throwaway store, on {DEMO_SOCKET}.")
@config_option
@store_option
def serve(
    socket: str | None, workers: int | None, demo: bool, config_path: Path | None, store_path: Path | None
) -> None:
    """Run the milter in the foreground."""
    with ExitStack() as stack:
        if demo:
            store_path = store_path or Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="milterd-")), "store"
            )
            socket = socket or DEMO_SOCKET

        @as_caller()
        def read_config() -> Config:
            config = load_config(config_path, store_path)
            milter = replace(
                config.milter, socket=socket or config.milter.socket, workers=workers or config.milter.workers
            )
            if demo:  # A trial uses neither the site's database nor its resolver.
                config = replace(config, database=None, policy=replace(config.policy, tag_forgeries=False))
            return replace(config, milter=milter)

        start_logging()
        with as_owner(read_config().store):
            Supervisor(read_config).run()
