"""Cache what recurs from one message to the next, such as tags and content types, in bounded memory."""

from collections.abc import Callable
from typing import AnyStr, Generic, TypeVar

T = TypeVar("T")

_MAX_LENGTH = 1000
_SMALL_ROOM, _LARGE_ROOM = 50_000, 350_000  # For the length of all the texts in one cache.
_OVERHEAD = 50  # What an entry counts for besides its length.


class _Cache(dict[AnyStr, T], Generic[AnyStr, T]):
    __slots__ = ("_function", "_length", "_room")

    def __init__(self, function: Callable[[AnyStr], T], room: int) -> None:
        self._function: Callable[[AnyStr], T] = function
        self._room = room
        self._length = 0

    def __missing__(self, text: AnyStr) -> T:
        result = self._function(text)
        if len(text) <= _MAX_LENGTH:
            if self._length > self._room:
                self.clear()
                self._length = 0
            self._length += len(text) + _OVERHEAD
            self[text] = result
        return result


def cached(function: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """Cache the results for short texts, which callers must then not change. A hit runs no Python code."""
    return _Cache(function, _SMALL_ROOM).__getitem__


def cached_large(function: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """Cache in the same way with more room, for what one message may bring by the hundred, such as tags and words."""
    return _Cache(function, _LARGE_ROOM).__getitem__
