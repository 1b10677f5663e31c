import sys

from k8s_agent_sandbox import SandboxClient
from k8s_agent_sandbox.models import SandboxDirectConnectionConfig

proxy = SandboxDirectConnectionConfig(api_url=sys.argv[1])
sandbox = SandboxClient(connection_config=proxy).create_sandbox("python-ecores", namespace="agent-sandbox")
try:
    sandbox.files.write("answer.py", "print(6 * 7)")
    print(sandbox.commands.run("python3 answer.py").stdout.strip())
    print(sandbox.files.read("answer.py").decode())
    print([entry.name for entry in sandbox.files.list(".")])
finally:
    sandbox.terminate()
