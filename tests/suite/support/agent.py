"""Stories in which the official MCP client drives `k3d-gpu mcp`. usage: agent.py STORY SETTINGS_AS_JSON"""

import asyncio
import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

SERVER = json.loads(sys.argv[2])["mcpServers"]["k3d-gpu"]


class Agent:
    def __init__(self, client):
        self.client = client
        self.tried = set()

    async def result(self, tool, **arguments):
        self.tried.add(tool)
        result = await self.client.call_tool(tool, arguments)
        has_images = len(result.content) > 1
        assert result.structured_content == (None if has_images else json.loads(result.content[0].text))
        return result

    async def call(self, tool, **arguments):
        result = await self.result(tool, **arguments)
        assert not result.is_error, result
        return json.loads(result.content[0].text)

    async def fails(self, tool, saying, **arguments):
        result = await self.result(tool, **arguments)
        assert result.is_error and saying in result.content[0].text, result

    async def create(self, **arguments):
        return Box(self, (await self.call("create_sandbox", **arguments))["sandbox_claim_name"])


class Box:
    def __init__(self, agent, name):
        self.agent, self.name = agent, name

    async def call(self, tool, **arguments):
        return await self.agent.call(tool, sandbox_claim_name=self.name, **arguments)

    async def fails(self, tool, saying, **arguments):
        await self.agent.fails(tool, saying, sandbox_claim_name=self.name, **arguments)

    async def shell(self, command, **arguments):
        return await self.call("execute_command", command=command, **arguments)

    async def python(self, code, **arguments):
        return await self.call("run_code", code=code, **arguments)

    async def until(self, command):
        async with asyncio.timeout(120):
            while (await self.shell(command))["exit_code"] != 0:
                await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def connected(*flags, mode="auto"):
    server = StdioServerParameters(command=SERVER["command"], args=[*SERVER["args"], *flags], env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        yield Agent(client)


def has(answer, **fields):
    assert {name: answer.get(name) for name in fields} == fields, answer
    return answer


def k3d_gpu(line):
    return json.loads(subprocess.check_output(["k3d-gpu", "-o", "json", *line.split()]))


def in_use():
    return {sandbox["name"]: sandbox for sandbox in k3d_gpu("sandbox ls")["sandboxes"]}


def delete_pod(name):
    subprocess.check_call(["kubectl", "--kubeconfig", os.environ["ADMINISTRATOR"], "-n", "agent-sandbox", "delete", "pod", name])


def server_id():
    (only,) = [word for task in Path("/proc/self/task").iterdir() for word in (task / "children").read_text().split()]
    return int(only)


def peak_kilobytes():
    return int(Path(f"/proc/{server_id()}/status").read_text().split("VmHWM:")[1].split()[0])


async def gone(name):
    async with asyncio.timeout(120):
        while name in in_use():
            await asyncio.sleep(0.5)


async def files(box):
    odd = "-a dir/it's $(odd)\n\u00fc.txt"
    has(await box.call("upload_file", path=odd, content="\u00e9\r\n"), bytes_written=4)
    has(await box.call("download_file", path=f"/app/{odd}"), content="\u00e9\r\n", bytes_read=4, truncated=False)
    data = base64.b64encode(bytes(range(256)) * 8192).decode()
    has(await box.call("upload_file", path="-a dir/.bytes", content=data, binary=True), bytes_written=2 << 20)
    assert (await box.call("download_file", path="-a dir/.bytes", binary=True, max_bytes=2 << 20))["content"] == data
    await box.call("upload_file", path="~/notes", content="abc\u00e9d")
    has(await box.call("download_file", path="/tmp/notes", max_bytes=4), content="abc", size=6, next_offset=3)
    has(await box.call("download_file", path="~/notes", offset="3"), content="\u00e9d", truncated=False)
    has(await box.call("file_exists", path="./~"), exists=False)
    await box.fails("download_file", "binary: true", path="-a dir/.bytes")
    for content in "to be replaced", "":
        await box.call("upload_file", path="-a dir/sub/empty", content=content)
    has(await box.call("download_file", path="-a dir/sub/empty"), content="")
    entries = has(await box.call("list_files", path="-a dir"), total_entries=3, truncated=False)["entries"]
    kinds = {entry["name"]: entry["type"] for entry in entries}
    assert kinds == {".bytes": "file", odd[7:]: "file", "sub": "directory"}, entries
    assert entries[0]["size"] == 2 << 20 and abs(entries[0]["mod_time"] - time.time()) < 600
    first = has(await box.call("list_files", path="-a dir", max_entries=1), total_entries=3, truncated=True)
    assert len(first["entries"]) == 1
    has(await box.call("file_exists", path=odd), exists=True)
    has(await box.call("file_exists", path=__file__), exists=False)
    await box.fails("download_file", "no such file", path=__file__)
    await box.fails("download_file", "it is a folder", path="-a dir")
    await box.fails("list_files", "no such folder", path="absent")
    await box.fails("upload_file", "below /app or /tmp", path="/etc/x", content="")
    await box.fails("upload_file", "not base64", path="x", content="*", binary=True)
    await box.fails("upload_file", "16 MiB", path="x", content="x" * (17 << 20))


async def commands_stay_apart(box):
    """They share a shell where they can, and that must not show."""
    parent = (await box.shell("cd /tmp; export A=1; echo $PPID"))["stdout"]
    has(await box.shell("echo $PPID; echo $PWD$A; printf 'it'\\''s' >&2"), stdout=f"{parent}/app\n", stderr="it's")
    has(await box.shell(f"echo {'x' * 300_000} | wc -c"), stdout="300001\n")
    has(await box.shell("echo 'open"), exit_code=2)
    await box.shell("(until [ -e /tmp/go ]; do sleep 0.1; done; echo late) & sleep 602 >/dev/null 2>&1 &")
    has(await box.shell("touch /tmp/go; sleep 1"), stdout="")
    has(await box.shell("sleep 600", timeout=1), reason="timeout")
    await box.until("grep -aqs '^sleep.60[2]' /proc/[0-9]*/cmdline")
    await box.shell("env -i sleep 603 >/dev/null 2>&1 &")
    has(await box.shell("env -i sleep 604 & sleep 600", timeout=1), reason="timeout")
    await box.until("! grep -aqs '^sleep.60[4]' /proc/[0-9]*/cmdline")
    has(await box.shell("grep -aqs '^sleep.60[3]' /proc/[0-9]*/cmdline"), exit_code=0)
    await box.python(f"import os; os.kill({int((await box.shell('echo $PPID'))['stdout'])}, 9)")
    has(await box.shell("echo again"), stdout="again\n")
    has(await box.shell("kill -9 $$"), exit_code=137, reason="exited", stderr="")


async def tools():
    theirs = k3d_gpu("sandbox run --keep")["name"]
    async with connected() as agent:
        listed = (await agent.client.list_tools()).tools
        pools = has(await agent.call("list_pools"), default="python-ecores")["pools"]
        assert {pool["name"]: pool["network"] for pool in pools} == {"python-ecores": "none", "bare": "none"}
        box = await agent.create(labels={"team": "a"}, namespace="agent-sandbox", warmpool=None)
        assert in_use()[box.name]["madeBy"] == "mcp by root" and in_use()[box.name]["expires"]
        has(await box.call("get_sandbox_status"), status="SandboxReady", ready=True)
        line = "echo $((6 * 7)) | cat; cat; echo bad >&2; exit 124"
        has(await box.shell(line), exit_code=124, stdout="42\n", stderr="bad\n", reason="exited", truncated=False)
        has(await box.shell("echo so far; sleep 600", timeout=5), exit_code=124, stdout="so far\n", reason="timeout")
        await commands_stay_apart(box)
        has(await box.call("list_files"), entries=[], total_entries=0)
        await box.shell("ln -s absent link")
        has((await box.call("list_files"))["entries"][0], name="link", type="symlink")
        await files(box)
        has(await agent.call("run_code", code="print(1)\n6 * 7"), stdout="1\n", value="42")
        await box.call("delete_sandbox")
        await box.fails("execute_command", "create_sandbox", command="true")
        assert agent.tried == {tool.name for tool in listed} and len(listed) == 10

        for tool, arguments in ("delete_sandbox", {}), ("execute_command", {"command": "true"}), ("run_code", {"code": "1"}):
            await agent.fails(tool, "this server has no sandbox", sandbox_claim_name=theirs, **arguments)
        await agent.fails("create_sandbox", "bare, python-ecores", warmpool="foreign")
        await agent.fails("create_sandbox", "leave namespace out", namespace="default")
        await agent.fails("create_sandbox", "reserved", labels={"app.kubernetes.io/managed-by": "Helm"})
        await agent.fails("create_sandbox", "no Kubernetes label", labels={"a,b": "c"})
        await agent.fails("run_code", "at most 600", code="1", timeout=601)
        await agent.fails("up", "there is no tool up")
        await agent.fails("run_code", "missing field `code`")

        bare = await agent.create(warmpool="bare")
        await files(bare)
        await bare.fails("run_code", "no python3", code="1")
    assert list(in_use()) == [theirs]

    async with connected("--pool", "bare", mode="legacy") as agent:
        assert len(has(await agent.call("list_pools"), default="bare")["pools"]) == 1
        await agent.fails("create_sandbox", "as warmpool: bare", warmpool="python-ecores")


async def code():
    async with connected() as agent:
        box = await agent.create(shutdown_after_seconds=900)
        has(await box.python("x = 6\ndef f(): return 1 / 0"), value=None, reason="finished", state_lost=False)
        line = "import os, sys\nprint('a'); os.system('echo b'); print('c', file=sys.stderr)\nx * 7"
        has(await box.python(line), stdout="a\nb\n", stderr="c\n", value="42")
        for line, part in ("f()", "return 1 / 0"), ("x = = 1", "SyntaxError"), ("input()", "EOF"), ("exit(3)", "Exit"):
            assert part in has(await box.python(line), reason="raised", state_lost=False)["traceback"]
        await box.call("upload_file", path="json.py", content="raise SystemExit")
        await box.call("upload_file", path="mine.py", content="y = 1")
        has(await box.python("import mine; mine.y"), value="1")
        has(await box.python("print('so far')\nwhile True: x = 7", timeout=2), reason="timeout", stdout="so far\n")
        has(await box.python("x"), value="7", state_lost=False)

        plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show(); plt.figure(); plt.bar(1, 2)"
        result = await agent.result("run_code", sandbox_claim_name=box.name, code=plot, timeout=300)
        assert [base64.b64decode(image.data)[:4] for image in result.content[1:]] == [b"\x89PNG"] * 2, result
        has(await box.python("1"), figures=0)

        deaf = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass"
        await box.shell("true")
        for line, seconds in (deaf, 1), ("import os; os._exit(1)", 60), ("b = b'x' * (2 << 30)", 120):
            has(await box.python(line, timeout=seconds), state_lost=True)
            assert "NameError" in has(await box.python("x"), state_lost=True)["traceback"]
            has(await box.python("x = 1"), state_lost=False)
        has(await box.shell("false"), reason="exited")
        await box.shell("true")
        has(await box.shell("python3 -c \"b'x' * (2 << 30)\"", timeout=120), reason="out-of-memory")
        worker = (await box.python("import os; os.getpid()"))["value"]
        await box.shell(f"kill -9 {worker}")
        assert "gone" in has(await box.python("1"), state_lost=True, value="1")["note"]


async def notebook():
    async with connected() as agent:
        box = await agent.create(shutdown_after_seconds=900)
        wheel = "later-1.0-py3-none-any.whl"
        await box.call("upload_file", path=wheel, content=base64.b64encode(Path(wheel).read_bytes()).decode(), binary=True)
        assert "ModuleNotFoundError" in (await box.python("import later"))["traceback"]
        has(await box.python(f"%pip install -q --no-index {wheel}\nimport later; later.main()", timeout=300), stdout="installed later\n")

        for harm in (
            "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')",
            "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
            "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w')",
            "sys.stdout.reconfigure(write_through=False)",
        ):
            for _ in range(2):
                has(await box.python(f"import io, os, sys\n{harm}\nprint('kept')"), stdout="kept\n", reason="finished")
        for harm in (
            "sys.stdout = sys.stderr = io.StringIO()",
            "sys.stdout.close(); sys.stdin.close(); del sys.stderr, sys.__stdout__",
            "os.close(1)",
            "import builtins, json; builtins.print = builtins.repr = builtins.len = json.dumps = None; del builtins.open",
            "builtins.__dict__.clear()",
        ):
            has(await box.python(f"{harm}\n1 / 0"), reason="raised", state_lost=False)
            has(await box.python("print('out'); print('err', file=sys.stderr); len('a')"), stdout="out\n", stderr="err\n", value="1")
        await box.python("import importlib; importlib.reload(json)")

        has(await box.python("import asyncio\nqueue = asyncio.Queue()\nawait queue.put(7)"), reason="finished")
        has(await box.python("await asyncio.Event().wait()", timeout=1), reason="timeout", state_lost=False)
        has(await box.python("await queue.get()"), value="7")
        has(await box.python("asyncio.run(asyncio.sleep(0, 8))"), value="8")
        lines = "n = (7\n% 4)\ntext = \"\"\"\n!kept\"\"\"\nfor i in 1, 2:\n    !echo {i} $n \\\n $HOME | awk '{print $1 $2 $3}'\nfound = !echo \"it's\"\nfound, text"
        has(await box.python(lines), stdout="13/tmp\n23/tmp\n", value=repr((["it's"], "\n!kept")))
        await box.python("%%writefile ~/made\nline")
        has(await box.python("%matplotlib inline\n%cd ~\n%env A=b\n%time n += 1\n!cat made >&2\nn"), stderr="line", value="4")
        has(await box.python("%%bash\necho $A"), stdout="b\n")
        assert "use plain Python" in (await box.python("%debug"))["traceback"]

        async def pictures(code):
            result = await agent.result("run_code", sandbox_claim_name=box.name, code=code, timeout=300)
            assert len(result.model_dump_json()) < 1_000_000 and "traceback" not in result.content[0].text, result.content[0]
            return [image.mime_type.removeprefix("image/") for image in result.content[1:]]

        assert await pictures("from PIL import Image\nsmall = Image.new('RGB', (9, 9))\nsmall") == ["png"]
        has(await box.python("display('a', 1); Image.Image"), stdout="'a'\n1\n", figures=0)
        noise = "Image.frombytes('RGB', (1200, 1200), os.urandom(3 * 1200**2))"
        assert await pictures(f"display({noise}); display(small); {noise}") == ["jpeg", "png", "jpeg"]
        assert await pictures("small.save('s.png')\nfrom IPython.display import Image, display\ndisplay(Image('s.png'))") == ["png"]
        assert await pictures("import matplotlib.pyplot as plt\nfigure = plt.figure(); display(figure); plt.figure()") == ["png"] * 2

        await box.python("import subprocess; server = subprocess.Popen('while :; do sleep 0.3 || exit; done', shell=True)")
        stopped = has(await box.python("subprocess.Popen(['sleep', '601']); subprocess.run(['sleep', '602'])", timeout=2), reason="timeout")
        assert "the programs that it had started" in stopped["note"]
        await box.until("! grep -aqs '^sleep.60[12]' /proc/[0-9]*/cmdline")
        has(await box.python("server.poll() is None"), value="True")


async def strain():
    async with connected() as agent:
        box = await agent.create(shutdown_after_seconds=900)
        at_first = peak_kilobytes()
        flood = has(await box.shell("echo start; head -c 100000000 /dev/zero; echo end", timeout=600), truncated=True)
        printed = has(await box.python("print('start'); print('x' * 10**8); print('end')", timeout=600), truncated=True)
        for text in flood["stdout"], printed["stdout"]:
            assert len(text) < 25_000 and text.startswith("start") and text.endswith("end\n") and "are cut here" in text
        assert peak_kilobytes() - at_first < 30_000

        # None of them ends until all have begun.
        meet = "mkdir -p met; touch met/{0}; until [ $(ls met | wc -l) = 10 ]; do sleep 0.2; done; echo {0}"
        answers = await asyncio.gather(*(box.shell(meet.format(number), timeout=120) for number in range(10)))
        assert [answer["stdout"] for answer in answers] == [f"{number}\n" for number in range(10)]
        await box.python("n = 0")
        answers = await asyncio.gather(*(box.python("n += 1; n") for _ in range(10)))
        assert sorted(int(answer["value"]) for answer in answers) == list(range(1, 11))

        for tool, arguments in (
            ("execute_command", {"command": "sleep 987"}),
            ("run_code", {"code": "import subprocess; subprocess.run(['sleep', '987'])"}),
        ):
            call = asyncio.create_task(box.call(tool, timeout=600, **arguments))
            is_sleeping = "grep -aqs '^sleep.98[7]' /proc/[0-9]*/cmdline"
            await box.until(is_sleeping)
            call.cancel()
            await box.until(f"! {is_sleeping}")
        has(await box.python("n"), value="10", state_lost=False)

        brief = await agent.create()
        k3d_gpu(f"sandbox rm {brief.name}")
        await gone(brief.name)
        has(await brief.call("get_sandbox_status"), status="SandboxNotFound", ready=False)
        await brief.fails("execute_command", "has expired", command="true")
        os.kill(server_id(), signal.SIGTERM)
        await gone(box.name)

    async with connected() as agent:
        box = await agent.create(shutdown_after_seconds=20)
        # Ctrl-Z in the client's terminal must not stop it.
        caught = int(Path(f"/proc/{server_id()}/status").read_text().split("SigCgt:")[1].split()[0], 16)
        assert caught >> (signal.SIGTSTP - 1) & 1
        os.kill(server_id(), signal.SIGKILL)
    assert box.name in in_use()
    await gone(box.name)


async def other_users():
    async with connected() as agent:
        assert [pool["name"] for pool in has(await agent.call("list_pools"), default=None)["pools"]] == ["mine", "shut"]
        for pool in "theirs", "python-ecores", None:
            await agent.fails("create_sandbox", "as warmpool: mine, shut", warmpool=pool)
            await agent.fails("run_code", "as warmpool: mine, shut", warmpool=pool, code="1")
    async with connected("--pool", "theirs") as agent:
        has(await agent.call("run_code", code="6 * 7"), value="42")


async def uploads():
    async with connected() as agent:
        box = await agent.create(warmpool="mine")
        # Of the 224 MiB in /dev/shm 12 are left, which hold 8 once but not twice, and 14 not at all.
        has(await box.shell("cd /dev/shm; echo old >f; head -c 212M /dev/zero >full"), exit_code=0)
        await box.fails("upload_file", "No space left", path="/dev/shm/f", content="x" * (14 << 20))
        has(await box.shell("cd /dev/shm; ls -A; cat f"), stdout="f\nfull\nold\n")
        await box.call("upload_file", path="/dev/shm/f", content="x" * (8 << 20))
        has(await box.shell("wc -c </dev/shm/f; rm /dev/shm/*"), stdout=f"{8 << 20}\n")

        await box.shell("echo old >real; chmod 750 real; ln -s real link; ln -s new dangling; echo old >ro; chmod 400 ro")
        for path in "link", "dangling":
            await box.call("upload_file", path=path, content=path)
        await box.fails("upload_file", "read-only", path="ro", content="")
        seen = "readlink link dangling; stat -c %a real; cat real new ro; ls -A | wc -l"
        has(await box.shell(seen), stdout="real\nnew\n750\nlinkdanglingold\n5\n")

        call = asyncio.create_task(box.call("upload_file", path="real", content="x" * (16 << 20)))
        await box.until("ls .k3d-gpu-* || [ $(wc -c <real) != 4 ]")
        call.cancel()
        await box.until("! ls .k3d-gpu-*")
        assert int((await box.shell("wc -c <real"))["stdout"]) in (4, 16 << 20)

        # The node may stop the writer, or count only when the file is whole.
        small = await agent.create(warmpool="shut")
        await small.shell("echo old >f; head -c 18M /dev/zero >filler")
        size = 4
        for megabytes in 16, 15:
            upload = await agent.result("upload_file", sandbox_claim_name=small.name, path="f", content="x" * (megabytes << 20))
            size = size if upload.is_error else megabytes << 20
            has(await small.shell("wc -c <f; ls -A"), stdout=f"{size}\nf\nfiller\n")


async def lasting():
    async with connected() as agent:
        used, idle = [await agent.create(warmpool="mine", shutdown_after_seconds=1) for _ in range(2)]
        await idle.shell("echo kept >note")
        has(await used.shell("sleep 15; echo done"), stdout="done\n")
        has(await idle.shell("cat note"), stdout="kept\n")

        delete_pod(in_use()[idle.name]["sandbox"])
        for tool, arguments in ("list_files", {}), ("execute_command", {"command": "ls"}), ("run_code", {"code": "1"}):
            await idle.fails(tool, "are gone", **arguments)


async def adopted():
    async with connected() as agent:
        assert [pool["name"] for pool in (await agent.call("list_pools"))["pools"]] == ["python-ecores"]
        box = await agent.create()
        has(await box.python("6 * 7"), value="42")
        has(await box.shell("echo hello"), stdout="hello\n")
    assert not in_use()


async def no_cluster():
    async with connected() as agent:
        assert "no cluster" in agent.client.instructions
        assert len((await agent.client.list_tools()).tools) == 10
        await agent.fails("list_pools", "k3d-gpu up")
        await agent.fails("run_code", "k3d-gpu up", code="1")


asyncio.run(globals()[sys.argv[1]]())
