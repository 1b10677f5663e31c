"""Programs for E2B's Python SDKs, which `tests/suite/e2b.rs` runs under `k3d-gpu e2b`. The argument names one."""

import asyncio
import base64
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import e2b
import e2b_code_interpreter
from e2b import AsyncSandbox, PtySize, Sandbox, SandboxQuery

ADDRESS = urlsplit(os.environ["E2B_API_URL"]).netloc
# It switches protocols as a WebSocket server does, and answers one line.
UPGRADING_SERVER = r"""import socket
server = socket.create_server(("127.0.0.1", 8002))
print("listening")
stream = server.accept()[0]
lines = stream.makefile("rb")
assert b"upgrade: websocket" in b"".join(iter(lines.readline, b"\r\n")).lower()
stream.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
stream.sendall(lines.readline().upper())
"""


@contextmanager
def raises(kind, *parts):
    try:
        yield
    except kind as error:
        assert all(part in str(error) for part in parts), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def same(found, expected):
    assert found == expected, f"{found!r:.2000} is not {expected!r:.2000}"


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def request(path, headers, method="GET", body=None):
    connection = http.client.HTTPConnection(ADDRESS)
    connection.request(method, path, body, headers)
    answer = connection.getresponse()
    return answer.status, answer.read()


def sh(sandbox, line, **options):
    return sandbox.commands.run(line, **options).stdout.rstrip("\n")


def is_alive(sandbox, name):
    return sh(sandbox, f"grep -lsx {name} /proc/[0-9]*/comm || true") != ""


def kubectl(*words):
    return subprocess.check_output(["kubectl", "-n", "agent-sandbox", *words], text=True).split()


def claims():
    return sorted(name.split("/")[1] for name in kubectl("get", "sandboxclaims", "-o", "name"))


def commands():
    odd = "a 'b' \"c\" $HOME `id` \\\n é"
    sandbox = Sandbox.create(envs={"ODD": odd, "BOTH": "sandbox"})
    sh(sandbox, "find /tmp -mindepth 1 -delete")
    same(sh(sandbox, 'echo "$ODD|$BOTH|$HOME|$PWD"', envs={"BOTH": "command"}), f"{odd}|command|/home/user|/home/user")
    same(sh(sandbox, "echo $BOTH; pwd; cat; readlink /proc/self/fd/0", cwd="/tmp", user="user"), "sandbox\n/tmp\n/dev/null")
    with raises(e2b.CommandExitException, "code 3", "said"):
        sh(sandbox, "echo said >&2; exit 3")
    with raises(e2b.InvalidArgumentException, "/home/user/absent"):
        sh(sandbox, "true", cwd="absent")
    for bad in {"cmd": "a\0"}, {"cmd": "x" * 200_000}, {"cmd": "true", "envs": {"a; b": "c"}}:
        with raises(e2b.InvalidArgumentException):
            sandbox.commands.run(**bad)
    same(len(sh(sandbox, f"echo {'x' * 100_000}")), 100_000)
    same(len(sh(sandbox, "yes é | head -n 3000000")), 2 * 3_000_000 - 1)
    with ThreadPoolExecutor(12) as threads:
        same(list(threads.map(lambda n: sh(sandbox, f"sleep 0.2; echo {n}"), range(24))), [str(n) for n in range(24)])

    sh(sandbox, "for name in late left talker; do cp /bin/sleep $name; done; cp /bin/bash talker")
    with raises(e2b.TimeoutException):
        sh(sandbox, "./late 100; true", timeout=1)
    # The client hears of the timeout first, and the kill follows.
    eventually(lambda: not sandbox.commands.list())
    assert not is_alive(sandbox, "late")

    # It outlives its stream, under the sandbox's own process id.
    handle = sandbox.commands.run("echo $$ >pid; ./left 100 & until [ -e go ]; do sleep 0.1; done; echo on; wait", background=True)
    handle.disconnect()
    eventually(lambda: is_alive(sandbox, "left"))
    same(([it.pid for it in sandbox.commands.list()], sh(sandbox, "cat pid")), ([handle.pid], str(handle.pid)))
    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(handle.pid)
    sh(sandbox, "touch go")
    same(next(iter(again))[0], "on\n")
    same((again.kill(), again.kill(), is_alive(sandbox, "left"), sandbox.commands.list()), (True, False, False, []))

    # No SDK has a call for SIGTERM, so it goes by the daemon's own route.
    polite = sandbox.commands.run("trap 'exit 9' TERM; echo set; while :; do sleep 0.1; done", background=True)
    next(iter(polite))
    headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": sandbox._envd_access_token}
    body = json.dumps({"process": {"pid": polite.pid}, "signal": "SIGNAL_SIGTERM"})
    ending = sandbox.commands.connect(polite.pid)
    same(request("/process.Process/SendSignal", headers, "POST", body), (200, b"{}"))
    with raises(e2b.CommandExitException, "code 9"):
        ending.wait()

    # What a command leaves running may go on writing, and no later command gets that.
    sh(sandbox, "./talker -ec 'for n in {1..200}; do printf %09999d 0; sleep 0.01; done; touch talked' &")
    eventually(lambda: sh(sandbox, "ls talked 2>/dev/null || true") == "talked")

    reader = sandbox.commands.run("wc -c", background=True, stdin=True)
    for piece in "a", b"\0\xff" * 2_000_000:
        reader.send_stdin(piece)
    reader.close_stdin()
    same(reader.wait().stdout, "4000001\n")

    terminal = sandbox.pty.create(PtySize(rows=24, cols=81))
    shown = []
    sandbox.pty.send_stdin(terminal.pid, b"tput cols >first\n")
    eventually(lambda: sh(sandbox, "cat first || true") == "81")
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=123))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 123" in b"".join(shown), shown

    # The shells that wait for a command are killed too.
    with raises(e2b.SandboxException):
        sh(sandbox, "kill -9 -1 $$")
    same(sh(sandbox, "echo still"), "still")
    for user, advice in ("root", "`user: root`"), ("bob", "su"):
        with raises(e2b.SandboxException, advice):
            sh(sandbox, "touch wrong", user=user)
        with raises(e2b.SandboxException, advice):
            sandbox.files.write("wrong", "", user=user)
    assert not sandbox.files.exists("wrong")


def files():
    sandbox = Sandbox.create()
    files = sandbox.files
    data = os.urandom(3_000_000)
    for name in "plain", "-rf", "deep/er/a b", "$(touch wrong) 'q' \"d\"", "é*", "line\nend":
        for content, options in ("text\n\n", {}), ("", {}), (b"\0", {}), (data, {"gzip": True}):
            options = {"use_octet_stream": True, **options} if "\n" in name else options
            same(files.write(name, content, **options).path, f"/home/user/{name}")
            same(files.read(name, "text" if isinstance(content, str) else "bytes"), content)
        same(files.get_info(name).size, len(data))
    files.write("~/many", iter([data, data]))
    same(sh(sandbox, "wc -c <many; ls -A | grep -c -e wrong$ -e k3d-gpu || true"), "6000000\n0")

    sh(sandbox, "chmod 755 plain; ln -s ../plain deep/link; ln -s nowhere deep/broken; mkfifo /tmp/fifo")
    files.write("deep/link", "through", metadata={"by": "me"})
    link, plain = files.get_info("deep/link"), files.get_info("plain")
    same((link.symlink_target, plain.mode, plain.owner, plain.metadata), ("/home/user/plain", 0o755, "user", {"by": "me"}))
    same([it.path.removeprefix("/home/user/deep/") for it in files.list("deep", depth=2)], ["broken", "er", "er/a b", "link"])
    same((files.make_dir("new/folder"), files.make_dir("new/folder"), files.list("new/folder")), (True, False, []))
    same(files.rename("deep", "new/moved/deep").type, e2b.FileType.DIR)
    files.remove("new")
    same((files.exists("new"), files.exists("plain/below"), files.exists("/etc")), (False, False, True))
    for call in files.read, files.list, files.get_info, files.watch_dir, lambda path: files.rename(path, "b"):
        with raises(e2b.FileNotFoundException):
            call("absent")
    for call, path in (files.read, "/tmp"), (files.read, "/tmp/fifo"), (files.list, "plain"), (files.make_dir, "plain"), (files.remove, ""):
        with raises(e2b.InvalidArgumentException):
            call(path)
    with raises(e2b.InvalidArgumentException, "empty"):
        files.rename("plain", "")
    with raises(e2b.SandboxException, "Permission denied"):
        files.write("/etc/new", "")

    # Neither an upload that is too large nor one that is cut off changes the file.
    with raises(e2b.NotEnoughSpaceException, "disk"):
        files.write("plain", iter([data] * 40))
    upload = urlsplit(sandbox.upload_url("plain"))
    connection = http.client.HTTPConnection(ADDRESS)
    connection.request("POST", f"{upload.path}?{upload.query}", b"part", {"Content-Length": "100"})
    connection.close()
    same(request(f"/files?{upload.query}", {"Content-Encoding": "gzip"}, "POST", b"\x1f\x8b\x08\0")[0], 400)
    query = urlsplit(sandbox.download_url("plain", use_signature_expiration=60)).query
    same(request(f"/files?{query}", {}), (200, b"through"))
    expired = urlsplit(sandbox.download_url("plain", use_signature_expiration=-60)).query
    for method, wrong in ("GET", query.replace("plain", "many")), ("POST", query), ("GET", expired), ("GET", "path=plain"):
        same(request(f"/files?{wrong}", {}, method)[0], 401)

    files.make_dir("seen")
    watch = files.watch_dir("seen", recursive=True)
    events = lambda: [(event.type.name, event.name) for event in watch.get_new_events()]
    sh(sandbox, "cd seen; mkdir below; : >brief; mv brief gone; rm gone")
    same(events(), [("CREATE", "below"), ("CREATE", "brief"), ("RENAME", "brief"), ("CREATE", "gone"), ("REMOVE", "gone")])
    for _ in range(2):
        files.write("seen/below/a", "text")
    same(events(), [(kind, "below/a") for kind in ("CREATE", "CHMOD", "WRITE", "WRITE")])
    watch.stop()

    async def streamed():
        seen = asyncio.Queue()
        other = await AsyncSandbox.connect(sandbox.sandbox_id)
        watch = await other.files.watch_dir("seen", seen.put_nowait, include_entry=True)
        await other.files.make_dir("seen/later")
        same((await seen.get()).entry.path, "/home/user/seen/later")
        await watch.stop()

    asyncio.run(streamed())
    eventually(lambda: not is_alive(sandbox, "python3"))


def sandboxes():
    (kept,) = claims()
    first = Sandbox.create(metadata={"a b": "c&d=%20"})
    second = Sandbox.create("python-ecores", allow_internet_access=False, network={"allow_public_traffic": False})
    ids = [first.sandbox_id, second.sandbox_id]
    pages = Sandbox.list(limit=1)
    same([[it.sandbox_id for it in pages.next_items()] for _ in ids] + [pages.has_next], [[ids[1]], [ids[0]], False])
    (found,) = Sandbox.list(SandboxQuery(metadata={"a b": "c&d=%20"})).next_items()
    same((found.sandbox_id, found.template_id, found.memory_mb), (ids[0], "python-ecores", 1024))

    # Each needs its own key or token, and the server knows of no other sandbox.
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    same([request(path, {})[0] for path in ("/v2/sandboxes", f"/sandboxes/{ids[0]}")], [401, 401])
    for path, port in ("/health", "49983"), ("/contexts", "49999"):
        for token in "", second._envd_access_token, os.environ["E2B_API_KEY"]:
            same(request(path, {"E2b-Sandbox-Id": ids[0], "E2b-Sandbox-Port": port, "X-Access-Token": token})[0], 401)
    with raises(e2b.NotFoundException):
        Sandbox.connect(kept)
    same((Sandbox.kill(kept), request("/", {"Host": f"8000-{kept}.localhost"})[0]), (False, 502))

    for sandbox in first, second:
        sandbox.files.write("index.html", sandbox.sandbox_id)
        sandbox.commands.run("python3 -m http.server 8000 --bind 127.0.0.1", background=True).disconnect()
    eventually(lambda: request("/", {"Host": first.get_host(8000)}) == (200, ids[0].encode()))
    private = {"Host": second.get_host(8000), "E2B-Traffic-Access-Token": second.traffic_access_token}
    eventually(lambda: request("/", private) == (200, ids[1].encode()))
    hosts = second.get_host(8000), first.get_host(8888), first.get_host(49983), first.get_host(8001)
    same([request("/health", {"Host": host})[0] for host in hosts], [403, 403, 401, 502])
    first.files.write("upgrade.py", UPGRADING_SERVER)
    next(iter(first.commands.run("python3 -u upgrade.py", background=True)))
    with socket.create_connection(ADDRESS.split(":")) as stream:
        stream.sendall(f"GET / HTTP/1.1\r\nHost: {first.get_host(8002)}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
        lines = stream.makefile("rb")
        assert b" 101 " in b"".join(iter(lines.readline, b"\r\n"))
        stream.sendall(b"both ways\n")
        same(lines.read(), b"BOTH WAYS\n")
    os.seteuid(65534)
    same(request("/", {"Host": first.get_host(8000)})[0], 403)
    os.seteuid(0)

    for call, advice in [
        (first.pause, "longer timeout"),
        (first.create_snapshot, "--from"),
        (first.get_metrics, "metrics"),
        (lambda: e2b.Template.build(e2b.Template().from_base_image(), "mine"), "pool file"),
        (lambda: e2b.Volume.create("data"), "`volumes`"),
        (lambda: Sandbox.create("absent"), "sandbox up -f"),
        (lambda: Sandbox.create("theirs"), "--pool theirs"),
        (lambda: Sandbox.create("foreign"), "--pool foreign"),
        (lambda: Sandbox.create(network={"allow_out": ["example.com"], "deny_out": ["0.0.0.0/0"]}), "`allow`"),
    ]:
        with raises(Exception, advice):
            call()
    same(claims(), sorted([kept, *ids]))

    before = first.get_info().end_at
    same(Sandbox.connect(ids[0], timeout=10).get_info().end_at, before)
    running = first.commands.run("sleep 100", background=True)
    first.set_timeout(1)
    with raises(e2b.TimeoutException, "end of life"):
        running.wait()
    kubectl("delete", "pod", *kubectl("get", "sandboxclaim", ids[1], "-o", "jsonpath={.status.sandbox.name}"))
    with raises(e2b.TimeoutException):
        sh(second, "true")
    same((first.is_running(), second.is_running(), first.kill(), Sandbox.list().next_items()), (False, False, False, []))

    # E2B would pause it, and so keep its files.
    lasting = Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause"})
    same(sh(lasting, "sleep 2; echo still"), "still")
    eventually(lambda: claims() == sorted([kept, lasting.sandbox_id]))


def code():
    sandbox = e2b_code_interpreter.Sandbox.create(envs={"A": "sandbox"})
    run = sandbox.run_code
    first = run("import os, sys\nx = 6\nprint('out', x)\nprint('err', file=sys.stderr)\nos.environ['A']", envs={"A": "cell"})
    same((first.logs.stdout, first.logs.stderr, first.text), (["out 6\n"], ["err\n"], "cell"))
    second = run("\n    !pwd\n    x * 7, os.environ['A']\n")
    same((second.logs.stdout, second.text, second.execution_count), (["/home/user\n"], "(42, 'sandbox')", 2))
    error = run("raise KeyError('y' * 3_000_000)").error
    same((error.name, len(error.value), "Traceback" in error.traceback), ("KeyError", 3_000_002, True))
    same("".join(run("print('é' * 3_000_000)").logs.stdout), "é" * 3_000_000 + "\n")
    same(run("{'a': [1, float('nan'), 10 ** 400, '\\ud83d']}").results[0].json, {"a": [1, None, 10**400, "\ud83d"]})
    # Output comes while the cell runs.
    waits = "import time\nprint('now')\nwhile not os.path.exists('go'): time.sleep(0.05)"
    assert not run(waits, on_stdout=lambda _: sandbox.files.write("go", ""), timeout=30).error

    plot, table = run("import pandas, matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\npandas.DataFrame({'a': [1]})").results
    same((base64.b64decode(plot.png)[:4], plot.is_main_result), (b"\x89PNG", False))
    same((table.data, "<table" in table.html, table.is_main_result), ({"a": [1]}, True, True))

    with raises(e2b.TimeoutException):
        run("time.sleep(1000)", timeout=1)
    same(run("x", timeout=30).text, "6")
    context = sandbox.create_code_context(cwd="/tmp")
    same((run("x", context=context).error.name, run("x = 1\nimport os\nos.getcwd()", context=context).text), ("NameError", "/tmp"))
    sandbox.restart_code_context(context)
    same((run("x", context=context).error.name, run("x").text), ("NameError", "6"))
    sandbox.remove_code_context(context)
    same(len(sandbox.list_code_contexts()), 1)
    with raises(e2b.NotFoundException):
        run("1", context=context)
    with raises(e2b.SandboxException, "commands.run"):
        run("1", language="js")

    assert "variables and imports are gone" in run("os._exit(1)").error.value
    same(run("x").error.name, "NameError")
    with raises(e2b.TimeoutException, "killed"):
        run("import time\nprint('now')\ntime.sleep(100)", on_stdout=lambda _: sandbox.kill())


def images():
    root = Sandbox.create("root")
    same(sh(root, "sudo -E touch /etc/mine; id -u; pwd"), "0\n/home/user")
    same((sh(root, "echo $HOME; pwd", user="root"), root.files.write("a", "", user="root").path), ("/root\n/root", "/root/a"))
    same(root.files.get_info("/etc/mine").owner, "root")

    # Debian has a login profile that sets PATH, no Python, and no /home/user.
    plain = e2b_code_interpreter.Sandbox.create("debian")
    same(plain.files.write("~/a", "text").path, "/home/user/a")
    same((sh(plain, "cat ~/a; echo; pwd"), plain.files.write("b", b"\0").path), ("text\n/srv/task", "/srv/task/b"))
    same([(it.name, it.owner) for it in plain.files.list("~")], [("a", "user")])
    assert "/opt/tool/bin" in sh(plain, "echo $PATH").split(":")
    assert "no python3" in plain.run_code("1").error.value
    with raises(e2b.SandboxException, "no python3"):
        plain.files.watch_dir(".")
    with raises(e2b.SandboxException, "/bin/bash"):
        Sandbox.create("bare")
    eventually(lambda: len(claims()) == 2)


def any_cluster():
    sandbox = e2b_code_interpreter.Sandbox.create()
    sandbox.files.write("a", "6")
    same((sh(sandbox, "cat /home/user/a"), sandbox.run_code("int(open('a').read()) * 7").text), ("6", "42"))
    with raises(e2b.SandboxException, "narrow the network"):
        Sandbox.create(allow_internet_access=False)


def wait():
    """Until a signal, after which it still uses its sandbox."""
    sandbox = Sandbox.create()
    try:
        print(json.dumps(sandbox.sandbox_id), flush=True)
        time.sleep(1000)
    except KeyboardInterrupt:
        sys.exit(int(sh(sandbox, "echo 7")))


globals()[sys.argv[1]]()
