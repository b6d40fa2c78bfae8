"""One limit on the work that reading a message may take, whatever the work is spent on.

Work is counted from the input and never from a clock or a cache, so a message always reads the same.
"""

STEPS = 100_000
"""A step stands for about a microsecond at worst. A newsletter of 100 KB takes about a fifth of them."""


class TooComplexError(Exception):
    """The message has used up its budget."""


class Budget:
    __slots__ = ("left",)

    def __init__(self) -> None:
        self.left = STEPS

    def spend(self, steps: int) -> None:
        """Pay for work, or raise. Once it has raised, `left` stays below 0."""
        self.left -= steps
        if self.left < 0:
            raise TooComplexError
