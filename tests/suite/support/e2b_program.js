// E2B's JavaScript SDK: a command, a file's round trip, and a watch.
const assert = require("node:assert");
const { Sandbox } = require("e2b");

async function main() {
  const sandbox = await Sandbox.create();
  const bytes = Uint8Array.from({ length: 300000 }, (_, index) => index % 251);
  let onEvent;
  const seen = new Promise((resolve) => (onEvent = resolve));
  const watch = await sandbox.files.watchDir(".", onEvent);
  await sandbox.files.write("in.bin", bytes.buffer);
  assert.equal((await seen).name, "in.bin");
  await watch.stop();
  assert.equal((await sandbox.commands.run("cp in.bin out.bin && echo $PWD")).stdout, "/home/user\n");
  assert.deepEqual(await sandbox.files.read("out.bin", { format: "bytes" }), bytes);
  await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });
  await sandbox.kill();
  assert.equal(await sandbox.isRunning(), false);
  console.log("done");
}

main();
