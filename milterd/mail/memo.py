"""Remember what recurs from one message to the next, such as tags and content types, in bounded memory."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import AnyStr, TypeVar

T = TypeVar("T")

_ENTRIES = 4096
_MAX_LENGTH = 200


def remembered(function: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """Cache the results for short texts, which callers must then not change. A sender could make long ones huge."""
    cached = lru_cache(_ENTRIES)(function)

    @wraps(function)
    def call(text: AnyStr) -> T:
        return cached(text) if len(text) <= _MAX_LENGTH else function(text)

    return call
