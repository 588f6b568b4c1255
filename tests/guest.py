"""Runs a build of the kernels for another processor under an emulator, and the tests outside it.

The guest, tests/kernels/guest.cpp, asks for each page of this process that a kernel touches, and
returns them all when the call ends.
"""

import ctypes
import os
import shlex
import struct
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy

from chatcore_kernels.cpu.library import Library

PAGE_BYTES = 4096
WANTS_PAGE, RETURNS_PAGE, RESULT = range(3)
# Flipping these bits moves an address of this process to where the emulator has nothing.
ELSEWHERE = 0x6000_0000_0000


class GuestLibrary(Library):
    def __init__(self, command):
        pipe = subprocess.PIPE
        self._guest = subprocess.Popen(shlex.split(command), stdin=pipe, stdout=pipe)
        self._memory = os.open("/proc/self/mem", os.O_RDONLY)  # A wild address is then an error.
        plain = ("lanes", "panel_bytes", "exercise", "pack", "run")
        calls = {name: partial(self._call, name) for name in plain}
        # Two threads could race for a page. One is started, and kept to the end.
        threads = self._call("start_threads", 1)
        calls["start_threads"] = lambda _: threads
        calls["stop_threads"] = lambda _: None
        calls["read"] = lambda *given: self._call("read", *given[:3], moved(given[3]), given[4])
        self.functions = SimpleNamespace(**{f"chatcore_{n}": call for n, call in calls.items()})

    def _call(self, name, *arguments):
        copies = [each if isinstance(each, int) else for_guest(each) for each in arguments]
        words = [it if isinstance(it, int) else moved(ctypes.addressof(it)) for it in copies]
        self._send(struct.pack("32s6Q", f"chatcore_{name}".encode(), *(words + [0] * 6)[:6]))
        lent = {}
        while True:
            message, value = struct.unpack("2Q", self._guest.stdout.read(16))
            if message == RESULT:
                return value
            if message == WANTS_PAGE:
                lent[value] = os.pread(self._memory, PAGE_BYTES, moved(value))
                self._send(lent[value])
            elif (page := self._guest.stdout.read(PAGE_BYTES)) != lent[value]:
                write_changes(moved(value), lent[value], page)

    def _send(self, data):
        self._guest.stdin.write(data)
        self._guest.stdin.flush()


def moved(address):
    return address and address ^ ELSEWHERE


def for_guest(argument):
    """A copy of a name, a struct or an array of structs, with its pointers moved."""
    if isinstance(argument, bytes):
        return ctypes.create_string_buffer(argument)
    original = getattr(argument, "_obj", argument)
    copy = type(original).from_buffer_copy(original)
    for each in copy if isinstance(copy, ctypes.Array) else [copy]:
        for field, kind in each._fields_:
            if kind is ctypes.c_void_p:
                setattr(each, field, moved(getattr(each, field)))
    return copy


def write_changes(address, before, after):
    """Python's own objects share these pages, and have changed since they were lent."""
    page = (ctypes.c_char * PAGE_BYTES).from_address(address)
    page, before, after = (numpy.frombuffer(each, numpy.uint8) for each in (page, before, after))
    changed = before != after
    page[changed] = after[changed]
