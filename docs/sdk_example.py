from k8s_agent_sandbox import SandboxClient

sandbox = SandboxClient().create_sandbox("python-ecores", namespace="agent-sandbox")
try:
    sandbox.files.write("answer.py", "print(6 * 7)")
    print(sandbox.commands.run("python3 answer.py").stdout.strip())
    print(sandbox.files.read("answer.py").decode())
    print([entry.name for entry in sandbox.files.list(".")])
finally:
    sandbox.terminate()
