"""An agent of each framework writes, runs and reads a file. Its model is a script, and nothing here knows of k3d-gpu."""

import asyncio
import sys

PROGRAM = "open('answer.txt', 'w').write(str(6 * 7))\nprint('ran')"


def with_deepagents():
    from deepagents import create_deep_agent
    from e2b import Sandbox
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_e2b import E2BSandbox

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    steps = [
        ("write_file", {"file_path": "/home/user/task.py", "content": PROGRAM}),
        ("execute", {"command": "python3 task.py"}),
        ("read_file", {"file_path": "/home/user/answer.txt"}),
    ]
    calls = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in steps]
    with Sandbox.create() as sandbox:
        agent = create_deep_agent(Scripted(messages=iter([*calls, AIMessage("done")])), backend=E2BSandbox(sandbox=sandbox))
        messages = agent.invoke({"messages": [{"role": "user", "content": "What is 6 * 7?"}]})["messages"]
    return [message.text for message in messages if message.type == "tool"], messages[-1].text


def with_openai_agents():
    from agents import RunConfig, Runner
    from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
    from agents.sandbox import SandboxAgent, SandboxRunConfig
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses import ResponseCustomToolCall

    patch = "*** Begin Patch\n*** Add File: task.py\n+" + PROGRAM.replace("\n", "\n+") + "\n*** End Patch\n"
    model = ScriptedModel(
        [
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=patch, call_id="write")],
            [function_call("exec_command", {"cmd": "python3 task.py", "tty": True, "yield_time_ms": 30000}, call_id="run")],
            [function_call("exec_command", {"cmd": "cat answer.txt", "yield_time_ms": 30000}, call_id="read")],
            [assistant_message("done")],
        ]
    )
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type="e2b"))
    config = RunConfig(sandbox=sandbox, tracing_disabled=True)
    result = asyncio.run(Runner.run(SandboxAgent(name="coder", model=model), "What is 6 * 7?", run_config=config))
    return [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"], result.final_output


outputs, answer = globals()[f"with_{sys.argv[1]}"]()
_, ran, read = outputs
assert "ran" in ran and read.split()[-1] == "42" and answer == "done", outputs
