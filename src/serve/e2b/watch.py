"""Watches the folder in the first argument with inotify, and those below it if the second is `true`.

Each line of input is the seconds to wait for an event. The answer is a line with all events since the last one.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import select
import struct
import sys
import time

ROOT = sys.argv[1]
IS_RECURSIVE = sys.argv[2] == "true"
MOST_UNREAD = 100_000
MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
OVERFLOW, IS_FOLDER = 0x4000, 0x40000000
TYPES = {MODIFY: "WRITE", ATTRIB: "CHMOD", MOVED_FROM: "RENAME", MOVED_TO: "CREATE", CREATE: "CREATE", DELETE: "REMOVE"}
HEADER = struct.Struct("iIII")
# sandbox/files.rs writes a file under such a name, and then moves it into place.
PART = re.compile(r"\.k3d-gpu-\d+(-new)?")
LIBC = ctypes.CDLL(None, use_errno=True)


class Watcher:
    def __init__(self) -> None:
        self.inotify = LIBC.inotify_init1(os.O_NONBLOCK)
        if self.inotify < 0:
            sys.exit(f"inotify: {os.strerror(ctypes.get_errno())}")
        self.folders: dict[int, str] = {}
        self.events: list[tuple[str, str]] = []
        # By the number that ties the two halves of a move: the events that writing the file in place would have made.
        self.parts: dict[int, list[str]] = {}
        self.error: str | None = None
        self.add("")

    def add(self, folder: str) -> list[str]:
        """Returns what is below it already."""
        path = os.path.join(ROOT, folder)
        watch = LIBC.inotify_add_watch(self.inotify, os.fsencode(path), sum(TYPES))
        if watch < 0:
            if os.access(path, os.R_OK):
                self.error = f"cannot watch {path}: {os.strerror(ctypes.get_errno())}"
            return []
        self.folders[watch] = folder
        found = []
        try:
            for entry in os.scandir(path) if IS_RECURSIVE else []:
                found.append(os.path.join(folder, entry.name))
                found += self.add(found[-1]) if entry.is_dir(follow_symlinks=False) else []
        except OSError:
            # It has gone, and an event says so.
            pass
        return found

    def read(self) -> None:
        while select.select([self.inotify], [], [], 0)[0] and len(self.events) <= MOST_UNREAD:
            data, start = os.read(self.inotify, 1 << 16), 0
            while start < len(data):
                watch, mask, move, length = HEADER.unpack_from(data, start)
                start += HEADER.size + length
                self.note(watch, mask, move, os.fsdecode(data[start - length : start].rstrip(b"\0")))
        if len(self.events) > MOST_UNREAD:
            self.error = "too many events were left unread"

    def note(self, watch: int, mask: int, move: int, name: str) -> None:
        part = PART.fullmatch(name)
        if mask & OVERFLOW:
            self.error = "events came faster than they could be read"
        elif part and mask & MOVED_FROM:
            self.parts[move] = ["CREATE", "CHMOD", "WRITE"] if part[1] else ["WRITE"]
        elif name and not part and watch in self.folders:
            path = os.path.join(self.folders[watch], name)
            self.events += [(path, kind) for kind in self.parts.pop(move, None) or [TYPES[mask & ~IS_FOLDER]]]
            if IS_RECURSIVE and mask & IS_FOLDER and mask & (CREATE | MOVED_TO):
                found = self.add(path)
                self.events += [(below, "CREATE") for below in found if mask & CREATE]
            elif mask & IS_FOLDER and mask & MOVED_FROM:
                self.folders = {key: it for key, it in self.folders.items() if not f"{it}/".startswith(f"{path}/")}

    def wait(self, others: list[int], seconds: float | None) -> bool:
        """Takes events, and returns whether one of `others` can be read."""
        ready = select.select(others if self.error else [*others, self.inotify], [], [], seconds)[0]
        self.read()
        return any(other in ready for other in others)


def main() -> None:
    watcher = Watcher()
    print("{}", flush=True)
    while True:
        while not watcher.wait([0], None):
            pass
        line = sys.stdin.readline()
        if not line:
            return
        deadline = time.monotonic() + float(line)
        while not watcher.events and not watcher.error and time.monotonic() < deadline:
            watcher.wait([], max(0, deadline - time.monotonic()))
        events = [[os.fsencode(path).decode(errors="replace"), kind] for path, kind in watcher.events]
        print(json.dumps({"events": events, "error": watcher.error}), flush=True)
        watcher.events = []


main()
