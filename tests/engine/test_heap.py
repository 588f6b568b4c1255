"""What glibc keeps of the memory that threads have freed."""

import platform
import subprocess
import sys

import pytest

COUNT_ARENAS = """
import ctypes, threading
from chatcore.engine.heap import use_one_arena
{setting}
(thread := threading.Thread(target=lambda: bytearray(10_000))).start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these arenas.")
@pytest.mark.parametrize(("setting", "expected"), [("", 2), ("use_one_arena()", 1)])
def test_threads_can_be_kept_to_the_arena_that_is_trimmed_whole(setting, expected):
    command = [sys.executable, "-c", COUNT_ARENAS.format(setting=setting)]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert told.count("Arena") == expected
