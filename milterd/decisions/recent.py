"""The mark of the test message of `milterd doctor`."""

from milterd.decisions import PROBE_QUEUE_ID

__all__ = ["PROBE_QUEUE_ID"]
