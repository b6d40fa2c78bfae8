"""Keep Python from writing to the thread state of a connection that has closed.

pymilter makes a thread state for each connection, and Python notes it in a slot of the thread that made it. libmilter
often closes the connection on another thread, which leaves the slot pointing at freed memory. From 3.12 on, Python
clears a bit there when the first thread next meets a new connection; valgrind shows it in bind_gilstate_tstate.
"""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

from milterd.errors import MilterdError

_PTHREAD_KEYS_MAX = 1024

_process = ctypes.PyDLL(None)
_process.pthread_getspecific.restype = _process.PyThreadState_Get.restype = ctypes.c_void_p
_process.PyGILState_GetThisThreadState.restype = ctypes.c_void_p
# Python does not tell its slot's key. It is the one that holds the present thread's state.
_KEYS = [key for key in range(_PTHREAD_KEYS_MAX) if _process.pthread_getspecific(key) == _process.PyThreadState_Get()]


def forget_thread_state() -> None:
    """Empty this thread's slot. Call it in a connection's first callback; Python notes each state only once."""
    for key in _KEYS:
        _process.pthread_setspecific(key, None)


def _is_slot_emptied() -> bool:
    forget_thread_state()
    return _process.PyGILState_GetThisThreadState() is None


def require_working_guard() -> None:
    """Refuse to serve where the slot cannot be reached. Python 3.15 keeps it in a variable that it does not export."""
    with ThreadPoolExecutor(1) as thread:  # The trial must not empty the slot of a thread that lives on.
        if not thread.submit(_is_slot_emptied).result():
            raise MilterdError(
                f"pymilter corrupts memory under Python {platform.python_version()}, and milterd cannot prevent that",
                "install milterd with Python 3.11 to 3.14",
            )
