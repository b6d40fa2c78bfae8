"""Messages to tokens to scores; fitting, calibration and metrics. Only the starter's files are ever read from here."""

from pathlib import Path
from typing import Literal

ModelKind = Literal["weighted", "textbook"]

STARTER = Path(__file__).with_name("shipped")
"""The generation that serves until a site has its own, with what every other fit starts from."""
