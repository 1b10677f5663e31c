// A session of MCP's official TypeScript client, with its own limits on size and time. usage: agent.js K3D_GPU
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command: process.argv[2], args: ["mcp"], env: process.env }));
  const created = await client.callTool({ name: "create_sandbox", arguments: {} }, undefined, { timeout: 200_000 });
  const { sandbox_claim_name } = created.structuredContent;
  const call = async (name, more, options) => {
    const result = await client.callTool({ name, arguments: { sandbox_claim_name, ...more } }, undefined, options);
    assert(!result.isError, result.content[0].text);
    return { ...result.structuredContent, sent: JSON.stringify(result).length };
  };

  // The client gives up after 60 s unless it is told of progress.
  const messages = [];
  const patient = { resetTimeoutOnProgress: true, onprogress: (progress) => messages.push(progress.message) };
  const long = call("execute_command", { command: "echo begun; sleep 70; echo ended", timeout: "90" }, patient);
  const cutShort = call("execute_command", { command: "echo so far; sleep 600" });

  const file = randomBytes(9_000_000);
  await call("upload_file", { path: "large", content: file.toString("base64"), binary: "true" }, patient);
  const first = await call("download_file", { path: "large", binary: true });
  assert(first.truncated && first.size === file.length && first.sent < 1_000_000);
  const parts = [first];
  while (parts.at(-1).truncated) {
    parts.push(await call("download_file", { path: "large", binary: 1, offset: parts.at(-1).next_offset, max_bytes: 3 << 20 }));
  }
  assert(Buffer.concat(parts.map((part) => Buffer.from(part.content, "base64"))).equals(file));

  // JSON takes the most room for control characters.
  const make = "head -c 4M /dev/zero >zeros; mkdir odd; cd odd; seq 700 | sed \"s/$/$(head -c 250 /dev/zero | tr '\\0' '\\1')/\" | xargs touch";
  await call("execute_command", { command: make });
  assert((await call("download_file", { path: "zeros" })).sent < 1_000_000);
  assert((await call("download_file", { path: "zeros", max_bytes: 3 << 20 })).truncated);
  assert((await call("list_files", { path: "odd" })).sent < 1_000_000);
  assert((await call("execute_command", { command: "cat zeros; cat zeros >&2" })).sent < 1_000_000);

  await assert.rejects(call("run_code", { code: "'\ud83d'" }), /surrogate/);
  await assert.rejects(call("run_code", { code: Array(20_000).fill(0) }), /over the limit/);
  await call("run_code", { code: "import time; print('in a cell'); time.sleep(6)" }, patient);
  assert.deepEqual([(await cutShort).reason, (await cutShort).stdout], ["timeout", "so far\n"]);
  assert.equal((await long).stdout, "begun\nended\n");
  assert(messages.includes("begun") && messages.includes("in a cell"), messages);
  await client.close();
  console.log("done");
}

main();
