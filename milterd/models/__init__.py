"""From samples to the model in service: building, the gate, publishing, switching and importing."""

import logging

logging.getLogger(__name__).addHandler(logging.NullHandler())  # Only the daemon logs; commands word their own reports.
