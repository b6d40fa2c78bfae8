"""Made-up decisions."""

import time

from msgspec.structs import replace

from milterd.decisions.records import RANDOM_BITS, Record


def record(number, days_ago=0.0, **changes):
    reference = f"{int((time.time() - days_ago * 86400) * 1000) << RANDOM_BITS | number:016x}"
    envelope = (f"Q{number}", "192.0.2.1", f"from{number}@example.net", ["Bob@example.com", f"to{number}@example.com"])
    made = Record(
        reference, "mx", *envelope, f"author{number}@example.net", f"id{number}@example.net", "tag", "", 7.5, "m", 0.001
    )
    return replace(made, **changes)
