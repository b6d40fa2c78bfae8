"""The record of what was decided about each message."""

PROBE_QUEUE_ID = "DOCTOR"
"""It marks the test message of `milterd doctor`, which says nothing of the site's real mail."""
