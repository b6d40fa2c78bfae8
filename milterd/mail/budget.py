"""One limit on the work that reading a message may take, whatever the work is spent on.

Work is counted from the input and never from a clock or a cache, so a message always reads the same.
"""

STEPS = 100_000
"""A step stands for about a microsecond at worst. A newsletter of 90 KB takes about an eighth of them."""
_RESERVED_STEPS = 15_000


class TooComplexError(Exception):
    """The message has used up its budget."""


class Budget:
    __slots__ = ("left",)

    def __init__(self) -> None:
        self.left = STEPS

    def spend(self, steps: int) -> None:
        """Pay for work on markup before doing it, or raise. Once it has raised, it always does."""
        if steps > self.left:
            self.left = min(self.left, -1)
            raise TooComplexError
        self.left -= steps

    def left_for_words(self) -> int:
        """Work on the text itself may go a little further, so that markup cannot keep the words from being read."""
        return self.left + _RESERVED_STEPS
