"""Runs cells of Python and keeps their variables. Requests and answers are lines of JSON on stdin and stdout.

A worker runs the cells. This process takes its output, times it and outlives it, so code cannot block or garble an answer.
"""

from __future__ import annotations

import sys

# A file of the user's must not stand in for one of these modules.
USERS_PATH = sys.path[:]
sys.path[:] = [folder for folder in sys.path if folder]

import ast
import base64
import io
import json
import linecache
import os
import select
import signal
import time
import traceback
import types
from typing import Any

KEPT = int(sys.argv[1])
GRACE_SECONDS = 3
MOST_FIGURES = 8
LARGEST_FIGURE = 3 << 20
BACKEND = "k3d_gpu_figures"


class Capped:
    def __init__(self, text: str = "") -> None:
        self.start = self.end = b""
        self.total = 0
        self.add(text.encode(errors="backslashreplace"))

    def add(self, data: bytes) -> None:
        self.total += len(data)
        room = KEPT - len(self.start)
        self.start += data[:room]
        self.end = (self.end + data[room:])[-KEPT:]

    def put(self, answer: dict[str, Any], key: str) -> None:
        cut = b""
        if self.total > 2 * KEPT:
            cut = b"\n[%d bytes are cut here]\n" % (self.total - 2 * KEPT)
            answer["truncated"] = True
        answer[key] = (self.start + cut + self.end).decode(errors="replace")


class Figures:
    """As an import hook, it gives pyplot a backend whose show() collects the figures."""

    def __init__(self) -> None:
        self.images: list[str] = []
        self.left_out = 0

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            backend = types.ModuleType(BACKEND)
            canvas = __import__("matplotlib.backends.backend_agg", fromlist=["*"]).FigureCanvasAgg
            vars(backend).update(FigureCanvas=canvas, show=lambda *_, **__: self.collect())
            sys.modules[BACKEND] = backend
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"

    def add(self, figure: Any) -> None:
        image = io.BytesIO()
        if len(self.images) < MOST_FIGURES:
            figure.savefig(image, format="png", bbox_inches="tight")
        if 0 < image.tell() <= LARGEST_FIGURE:
            self.images.append(base64.b64encode(image.getvalue()).decode())
        else:
            self.left_out += 1

    def collect(self, value: object = None) -> None:
        """`value` may be a figure that pyplot does not know."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()] if pyplot else []
        if pyplot:
            pyplot.close("all")
        if type(value).__module__ == "matplotlib.figure" and hasattr(value, "savefig") and value not in figures:
            figures.append(value)
        for figure in figures:
            self.add(figure)


class Cells:
    """The worker's side."""

    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        self.figures = Figures()
        self.count = 0
        self.is_running = False

    def interrupt(self, *_: object) -> None:
        if self.is_running:
            raise KeyboardInterrupt

    def evaluate(self, code: str) -> object:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec", dont_inherit=True), vars(self.module))  # noqa: S102
        return last and eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), vars(self.module))

    def run(self, code: str) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            self.is_running = True
            value = None
            try:
                value = self.evaluate(code)
                if value is not None:
                    vars(self.module)["_"] = value
                    Capped(repr(value)).put(answer, "value")
            finally:
                self.figures.collect(value)
                self.is_running = False
        except BaseException as error:  # noqa: BLE001 - exit() and an interrupt end only the cell
            self.is_running = False
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
            Capped("".join(report.format())).put(answer, "traceback")
        answer.update(images=self.figures.images, figures_left_out=self.figures.left_out)
        self.figures.images, self.figures.left_out = [], 0
        return answer

    def serve(self, requests: int, answers: int) -> None:
        sys.path[:], sys.argv[1:] = USERS_PATH, []
        sys.modules["__main__"] = self.module
        sys.meta_path.insert(0, self.figures)
        own_id = os.getpid()
        with open(requests) as lines, open(answers, "w") as outlet:
            for line in lines:
                answer = self.run(json.loads(line))
                # A child that the code forked.
                if os.getpid() != own_id:
                    return
                print(json.dumps(answer), file=outlet, flush=True)


class Worker:
    """The supervisor's side."""

    def __init__(self) -> None:
        requests, answers, stdout, stderr = (os.pipe() for _ in range(4))
        self.id = os.fork()
        if self.id == 0:
            try:
                os.setpgid(0, 0)
                for source, target in (os.open(os.devnull, os.O_RDONLY), 0), (stdout[1], 1), (stderr[1], 2):
                    os.dup2(source, target)
                os.close(requests[1])
                Cells().serve(requests[0], answers[1])
            finally:
                os._exit(1)
        os.setpgid(self.id, self.id)
        for end in requests[0], answers[1], stdout[1], stderr[1]:
            os.close(end)
        self.requests, self.answers = requests[1], answers[0]
        self.streams = {stdout[0]: "stdout", stderr[0]: "stderr"}
        self.printed = {"stdout": Capped(), "stderr": Capped()}
        self.status: int | None = None

    def has_ended(self) -> bool:
        if self.status is None:
            ended, status = os.waitpid(self.id, os.WNOHANG)
            self.status = status if ended else None
        return self.status is not None

    def wait(self, others: list[int], seconds: float | None) -> list[int]:
        """Takes output until one of `others` can be read. Returns all that could be."""
        ready = select.select([*others, *self.streams], [], [], seconds)[0]
        for stream in set(ready) & set(self.streams):
            data = os.read(stream, 1 << 20)
            self.printed[self.streams[stream]].add(data)
            if not data:
                os.close(stream)
                del self.streams[stream]
        return ready

    def run(self, code: str, seconds: float) -> dict[str, Any]:
        with open(self.requests, "w", closefd=False) as outlet:
            print(json.dumps(code), file=outlet)
        deadline = time.monotonic() + seconds
        reason = "exited"
        received = bytearray()
        while not received.endswith(b"\n") and not self.has_ended():
            # A child of the worker may hold the pipe open after the worker's death.
            ready = self.wait([0, self.answers], 0.1)
            if self.answers in ready:
                received += os.read(self.answers, 1 << 20)
            elif 0 in ready:
                # Any line during a cell asks for its end.
                if not sys.stdin.readline():
                    self.end()
                deadline = 0 if reason == "exited" else deadline
            if time.monotonic() > deadline:
                os.killpg(self.id, signal.SIGINT if reason == "exited" else signal.SIGKILL)
                reason, deadline = "timeout", time.monotonic() + GRACE_SECONDS
        answer: dict[str, Any] = json.loads(received) if received.endswith(b"\n") else {"died": self.status}
        self.wait([], 0)
        for name, printed in self.printed.items():
            printed.put(answer, name)
        self.printed = {name: Capped() for name in self.printed}
        return {**answer, "timed_out": reason == "timeout"}

    def end(self) -> None:
        if not self.has_ended():
            os.kill(self.id, signal.SIGKILL)
        sys.exit()


def main() -> None:
    worker = Worker()
    print("{}", flush=True)
    while True:
        while 0 not in worker.wait([0], None):
            pass
        line = sys.stdin.readline()
        if not line or worker.has_ended():
            worker.end()
        if line.strip():
            request = json.loads(line)
            print(json.dumps({"started": True}), flush=True)
            print(json.dumps(worker.run(request["code"], request["seconds"])), flush=True)


main()
