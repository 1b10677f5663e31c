"""Runs cells of Python as a notebook does. Requests and answers are lines of JSON on stdin and stdout.

A worker runs the cells. This process takes its output, times it and outlives it, so code cannot block or garble an answer.
"""

from __future__ import annotations

import sys

# A file of the user's must not stand in for one of these modules.
USERS_PATH = sys.path[:]
sys.path[:] = [folder for folder in sys.path if folder]

import ast
import base64
import builtins
import codecs
import importlib
import io
import linecache
import os
import re
import select
import shlex
import signal
import site
import subprocess
import textwrap
import time
import traceback
import types
from json import dumps, loads
from typing import Any

# The functions below see this copy, whatever a cell does to the real ones.
BUILTINS = globals()["__builtins__"] = dict(vars(builtins))
KEPT = int(sys.argv[1])
# Otherwise it is for a model. `Audience` in interpreter.rs has the difference.
IS_FOR_PROGRAM = sys.argv[2] == "program"
GRACE_SECONDS = 3
# How long output waits for more, so that what one `print` writes stays together.
PROGRESS_SECONDS = 0.05 if IS_FOR_PROGRAM else 1
MOST_PICTURES = 8
# In base64, and with the text beside them, they then fit an answer.
BYTES_OF_PICTURES = 600_000
SIGNATURES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8"}
# E2B's name for each form that a value may offer through a method such as `_repr_html_`.
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
BACKEND = "k3d_gpu_figures"
CAN_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
MAGIC_LINE = re.compile(r"(\s*(?:[\w, ]+=\s*)?)([!%].*)", re.DOTALL)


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


class Pictures:
    """Those of one cell."""

    def __init__(self) -> None:
        self.shown: list[tuple[str, bytes]] = []
        self.left_out = 0

    def show(self, value: Any) -> bool:
        """Returns whether the value is a picture."""
        kind, data = self.picture_of(value)
        if data and len(self.shown) < MOST_PICTURES:
            self.shown.append((kind, data))
        elif data:
            self.left_out += 1
        return bool(data)

    def show_last(self, value: Any, answer: dict[str, Any]) -> None:
        Capped(repr(value)).put(answer, "value")
        self.show(value)

    def show_error(self, error: BaseException, report: str, answer: dict[str, Any]) -> None:
        Capped(report).put(answer, "traceback")

    @staticmethod
    def picture_of(value: Any) -> tuple[str, bytes]:
        if getattr(sys.modules.get("matplotlib.figure"), "Figure", None) in type(value).__mro__:
            file = io.BytesIO()
            value.savefig(file, format="png", bbox_inches="tight")
            if "matplotlib.pyplot" in sys.modules:
                sys.modules["matplotlib.pyplot"].close(value)
            return "png", file.getvalue()
        for kind, signature in SIGNATURES.items():
            # By its type, as some objects claim to have every attribute.
            data = getattr(value, f"_repr_{kind}_")() if hasattr(type(value), f"_repr_{kind}_") else None
            data = data[0] if isinstance(data, tuple) else data
            data = base64.b64decode(data) if isinstance(data, str) else data
            if isinstance(data, bytes) and data.startswith(signature):
                return kind, data
        return "", b""

    def display(self, *values: object, **_: object) -> None:
        for value in values:
            if not self.show(value):
                print(repr(value))

    def show_figures(self, *_: object, **__: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot:
            figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
            pyplot.close("all")
            self.display(*figures)

    @staticmethod
    def shrunk(data: bytes, most_bytes: int) -> bytes:
        """As JPEG; empty if there is no Pillow, or it cannot read the picture."""
        try:
            pillow = importlib.import_module("PIL.Image")
            picture = pillow.open(io.BytesIO(data)).convert("RGBA")
            picture = pillow.alpha_composite(pillow.new("RGBA", picture.size, "white"), picture).convert("RGB")
            side = 2048
            while len(data) > most_bytes:
                picture.thumbnail((side, side))
                file = io.BytesIO()
                picture.save(file, "JPEG", quality=85)
                data, side = file.getvalue(), side * 3 // 4
            return data
        except Exception:  # noqa: BLE001 - it is then counted as left out
            return b""

    def take(self) -> dict[str, Any]:
        """The smallest come first, so that what they do not need of their share goes to the others."""
        room = BYTES_OF_PICTURES
        by_size = sorted(range(len(self.shown)), key=lambda index: len(self.shown[index][1]))
        for done, index in enumerate(by_size):
            share = room // (len(by_size) - done)
            if len(self.shown[index][1]) > share:
                self.shown[index] = "jpeg", self.shrunk(self.shown[index][1], share)
            room -= len(self.shown[index][1])
        images = [{"mime_type": f"image/{kind}", "data": base64.b64encode(data).decode()} for kind, data in self.shown if data]
        answer = {"images": images, "figures_left_out": self.left_out + len(self.shown) - len(images)}
        self.shown, self.left_out = [], 0
        return answer


class Events(Pictures):
    """What one cell shows or raises, as E2B's SDK reads it."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def show(self, value: Any, is_last: bool = False) -> bool:
        forms = {"text": repr(value)[1:-1] if type(value) is str else repr(value), **self.data_of(value)}
        for name in FORMATS.values():
            if hasattr(type(value), f"_repr_{name}_") and name not in SIGNATURES:
                form = getattr(value, f"_repr_{name}_")()
                forms[name] = form[0] if isinstance(form, tuple) else form
        kind, picture = self.picture_of(value)
        self.add({**forms, kind: picture} if picture else forms, is_last)
        return True

    @staticmethod
    def data_of(value: Any) -> dict[str, Any]:
        if getattr(sys.modules.get("pandas"), "DataFrame", None) in type(value).__mro__:
            return {"data": value.to_dict(orient="list")}
        return {"json": value} if type(value) in (dict, list) else {}

    def add(self, forms: dict[str, Any], is_last: bool) -> None:
        event: dict[str, Any] = {"type": "result", "is_main_result": is_last}
        for name, form in forms.items():
            try:
                form = base64.b64encode(form).decode() if isinstance(form, bytes) else form
                event[name] = loads(dumps(form, default=str), parse_constant=lambda _: None)
            except (TypeError, ValueError, RecursionError):
                # JSON has no such form, and the text still stands for the value.
                pass
        self.events.append(event)

    def display(self, *values: Any, **options: object) -> None:
        for value in values:
            if options.get("raw"):
                self.add({name: value[kind] for kind, name in FORMATS.items() if kind in value}, False)
            else:
                self.show(value)

    def show_last(self, value: Any, answer: dict[str, Any]) -> None:
        self.show(value, True)

    def show_error(self, error: BaseException, report: str, answer: dict[str, Any]) -> None:
        try:
            text = str(error)
        except Exception:  # noqa: BLE001 - the traceback says so
            text = ""
        self.events.append({"type": "error", "name": type(error).__name__, "value": text, "traceback": report})

    def take(self) -> dict[str, Any]:
        events, self.events = self.events, []
        return {"events": events}


class ImportHook:
    """It finds no module itself. It hands `pictures` to the libraries that show them, and notices `pip install`."""

    def __init__(self, pictures: Pictures) -> None:
        self.pictures = pictures
        self.folders = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            self.folders.insert(0, site.getusersitepackages())
            # Python leaves out one that does not exist yet.
            if self.folders[0] not in sys.path:
                later = [index for index, folder in enumerate(sys.path) if folder in self.folders]
                sys.path.insert(min(later, default=len(sys.path)), self.folders[0])
        self.times = self.times_of_folders()

    def times_of_folders(self) -> dict[str, int]:
        return {folder: os.stat(folder).st_mtime_ns for folder in self.folders if os.path.isdir(folder)}

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            backend = types.ModuleType(BACKEND)
            canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
            vars(backend).update(FigureCanvas=canvas, show=lambda *_, **__: self.pictures.show_figures())
            sys.modules[BACKEND] = backend
            sys.modules["matplotlib"].rcParams["backend"] = f"module://{BACKEND}"
        elif name == "IPython.display":
            vars(importlib.import_module("IPython.core.display_functions")).update(display=self.pictures.display)
        elif "." not in name:
            earlier, self.times = self.times, self.times_of_folders()
            for folder in self.times:
                if self.times[folder] != earlier.get(folder):
                    importlib.invalidate_caches()
                    site.addsitedir(folder)


class Magics:
    """IPython's lines that start with ! or %, as far as models write them. So every pool has the same ones."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    @staticmethod
    def translate(code: str, name: str) -> Any:
        """Returns the syntax tree. Only a line that Python refuses is changed, so none within a string or brackets is."""
        lines = re.split(r"(?<=\n)", code)
        if code.lstrip().startswith("%%"):
            lines = [f"_magics.cell({code.lstrip()!r})"]
        while True:
            try:
                return compile("".join(lines), name, "exec", ast.PyCF_ONLY_AST | CAN_AWAIT, dont_inherit=True)
            except SyntaxError as error:
                start = end = min(error.lineno or 1, len(lines)) - 1
                while lines[end].rstrip().endswith("\\") and end + 1 < len(lines):
                    end += 1
                magic = MAGIC_LINE.fullmatch("".join(lines[start : end + 1]))
                if not magic:
                    raise
                call = f"{magic[1]}_magics.line({magic[2].strip()!r}, locals(), {'=' in magic[1]})\n"
                lines[start : end + 1] = [call] + ["\n"] * (end - start)

    def expanded(self, text: str, names: dict[str, Any]) -> str:
        """What is no Python there is the shell's, as in `$HOME` and awk's `{print $1}`."""

        def value_of(found: Any) -> str:
            is_quoted = found[2] and text[: found.start()].count("'") % 2
            try:
                return str(found[0] if is_quoted else eval(found[1] or found[2], {**vars(self.cells.module), **names}))
            except Exception:  # noqa: BLE001
                return str(found[0])

        return re.sub(r"(?<!\$)\{([A-Za-z_][^{}]*)\}|\$([A-Za-z_]\w*)", value_of, text)

    def shell(self, script: str, is_captured: bool = False) -> list[str] | None:
        sys.stdout.flush()
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "sh"
        ended = subprocess.run([shell, "-c", script], stdout=subprocess.PIPE if is_captured else None, check=False)
        vars(self.cells.module)["_exit_code"] = ended.returncode
        return ended.stdout.decode(errors="replace").splitlines() if is_captured else None

    def timed(self, code: str) -> object:
        began = time.monotonic()
        value = self.cells.evaluate(code)
        print(f"Wall time: {time.monotonic() - began:.3f} s")
        return value

    def line(self, text: str, names: dict[str, Any], is_assigned: bool) -> object:
        if text.startswith("!"):
            return self.shell(self.expanded(text[1:], names), is_assigned)
        name, _, rest = text.partition(" ")
        if name == "%time":
            return self.timed(rest.strip())
        rest = self.expanded(rest.strip(), names)
        if name == "%pip":
            self.shell(f"{shlex.quote(sys.executable)} -m pip {rest}")
        elif name == "%cd":
            os.chdir(os.path.expanduser(rest.strip("'\"") or "~"))
        elif name == "%env":
            variable, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
            if not value:
                return os.environ[variable] if variable else dict(os.environ)
            os.environ[variable] = value[0]
        elif name not in ("%matplotlib", "%config"):
            raise NotImplementedError(f"{name}: there are only !, %pip, %cd, %env, %time and %matplotlib; use plain Python")
        return None

    def cell(self, text: str) -> object:
        first, _, body = text.partition("\n")
        name, *words = shlex.split(first)
        if name == "%%time":
            return self.timed(body)
        if name in ("%%bash", "%%sh"):
            self.shell(body)
        elif name == "%%writefile" and words:
            with open(os.path.expanduser(words[-1]), "a" if "-a" in words else "w") as file:
                file.write(body)
        else:
            raise NotImplementedError(f"{name}: there are only %%bash, %%sh, %%time and %%writefile FILE; use plain Python")
        return None


class LastingFile(io.FileIO):
    """A wrapper that a cell puts around it closes it when that is dropped."""

    def close(self) -> None:
        pass


class LastingText(io.TextIOWrapper):
    def close(self) -> None:
        pass

    def detach(self) -> Any:
        return self.buffer


class Streams:
    """Puts Python's own back after each cell."""

    def __init__(self) -> None:
        self.copies = [os.dup(number) for number in range(3)]
        self.own = {
            name: LastingText(LastingFile(number, mode, closefd=False), "utf-8", "backslashreplace", write_through=True)
            for number, (name, mode) in enumerate([("stdin", "r"), ("stdout", "w"), ("stderr", "w")])
        }
        self.restore()

    def restore(self) -> None:
        for name, own in self.own.items():
            for stream in getattr(sys, name, None), own:
                try:
                    stream.flush()  # type: ignore[union-attr]
                except Exception:  # noqa: BLE001, S110 - it may be anything, and closed
                    pass
            del stream
            vars(sys).update({name: own, f"__{name}__": own})
        for number, copy in enumerate(self.copies):
            os.dup2(copy, number)


class Cells:
    """The worker's side."""

    def __init__(self) -> None:
        self.module = types.ModuleType("__main__")
        vars(self.module)["__builtins__"] = builtins
        self.pictures = Events() if IS_FOR_PROGRAM else Pictures()
        self.streams = Streams()
        self.builtins = {**BUILTINS, "display": self.pictures.display, "_magics": Magics(self)}
        self.loop: Any = None
        self.count = 0
        self.is_running = False

    def interrupt(self, *_: object) -> None:
        if self.is_running:
            raise KeyboardInterrupt

    def execute(self, tree: Any, name: str, mode: str) -> object:
        code = compile(tree, name, mode, CAN_AWAIT, dont_inherit=True)
        value = eval(code, vars(self.module))
        is_coroutine = code.co_flags & 0x80
        if not is_coroutine:
            return value
        # One loop for all cells, so that a later one can use what an earlier one has opened.
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def evaluate(self, code: str) -> object:
        self.count += 1
        if code.lstrip("\r\n").startswith((" ", "\t")):
            code = textwrap.dedent(code)
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = Magics.translate(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self.execute(tree, name, "exec")
        return last and self.execute(ast.Expression(last.value), name, "eval")

    def run(self, code: str, variables: dict[str, str]) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        hidden = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            self.is_running = True
            try:
                try:
                    value = self.evaluate(code)
                finally:
                    vars(builtins).update(self.builtins)
                if value is not None:
                    vars(self.module)["_"] = value
                    self.pictures.show_last(value, answer)
            finally:
                self.pictures.show_figures()
                self.is_running = False
        except BaseException as error:  # noqa: BLE001 - exit() and an interrupt end only the cell
            self.is_running = False
            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
            self.pictures.show_error(error, "".join(report.format()), answer)
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(hidden)
        self.streams.restore()
        return {**answer, **self.pictures.take()}

    def serve(self, requests: int, answers: int) -> None:
        sys.path[:], sys.argv[1:] = USERS_PATH, []
        sys.modules["__main__"] = self.module
        sys.meta_path.insert(0, ImportHook(self.pictures))
        vars(builtins).update(self.builtins)
        own_id = os.getpid()
        with open(requests) as lines, open(answers, "w") as outlet:
            for line in lines:
                answer = self.run(*loads(line))
                # A child that the code forked.
                if os.getpid() != own_id:
                    return
                print(dumps(answer), file=outlet, flush=True)


def processes() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def parent_and_group(process: int) -> tuple[int, int]:
    try:
        with open(f"/proc/{process}/stat", "rb") as stat:
            _, parent, group, *_ = stat.read().rpartition(b")")[2].split()
        return int(parent), int(group)
    except OSError:
        return 0, 0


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
        # Output that is passed on in pieces must not be cut within a letter.
        self.decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in self.streams}
        self.last_output = b""
        self.unreported_since = 0.0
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
            self.printed[self.streams[stream]].add(self.decoders[stream].decode(data).encode() if IS_FOR_PROGRAM else data)
            if not self.last_output:
                self.unreported_since = time.monotonic()
            self.last_output = (self.last_output + data)[-200:]
            if not data:
                os.close(stream)
                del self.streams[stream]
        return ready

    def take_output(self) -> dict[str, Any]:
        output: dict[str, Any] = {}
        for name, printed in self.printed.items():
            printed.put(output, name)
        self.printed = {name: Capped() for name in self.printed}
        return output

    def report_progress(self) -> None:
        is_much = IS_FOR_PROGRAM and any(printed.total > KEPT // 2 for printed in self.printed.values())
        if is_much or (self.last_output and time.monotonic() > self.unreported_since + PROGRESS_SECONDS):
            output = self.take_output() if IS_FOR_PROGRAM else {}
            print(dumps({**output, "progress": self.last_output.decode(errors="replace")}), flush=True)
            self.last_output = b""

    def signal_cell(self, number: int, earlier: set[int]) -> None:
        """Spares what an earlier cell has started, such as a server, with its children."""
        for process in processes() - earlier | {self.id}:
            ancestor, group = parent_and_group(process)
            while ancestor and ancestor not in earlier:
                ancestor, _ = parent_and_group(ancestor)
            if process == self.id or (group == self.id and ancestor in (0, 1, self.id)):
                try:
                    os.kill(process, number)
                except ProcessLookupError:
                    pass

    def run(self, code: str, variables: dict[str, str], seconds: float) -> dict[str, Any]:
        earlier = processes()
        self.last_output = b""
        with open(self.requests, "w", closefd=False) as outlet:
            print(dumps([code, variables]), file=outlet)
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
            self.report_progress()
            if time.monotonic() > deadline:
                self.signal_cell(signal.SIGINT if reason == "exited" else signal.SIGKILL, earlier)
                reason, deadline = "timeout", time.monotonic() + GRACE_SECONDS
        answer: dict[str, Any] = loads(received) if received.endswith(b"\n") else {"died": self.status}
        self.wait([], 0)
        return {**answer, **self.take_output(), "timed_out": reason == "timeout"}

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
            request = loads(line)
            print(dumps({"started": True}), flush=True)
            print(dumps(worker.run(request["code"], request["variables"], request["seconds"])), flush=True)


main()
