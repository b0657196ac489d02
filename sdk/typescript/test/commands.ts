import assert from "node:assert/strict";
import { CommandError, CommandLostError, Sandbox } from "sandlot";
import { readUntil } from "./helpers.ts";

await using sandbox = await Sandbox.create({ env: { A: "a" } });

const failed = await sandbox.run("echo $A$B $PWD; cat >&2; exit 3", { env: { B: "b" }, cwd: "/tmp", stdin: "\uFEFF雪" });
assert.deepEqual([failed.stdout, failed.stderr, failed.exit_code, failed.ok], ["ab /tmp\n", "\uFEFF雪", 3, false]);
assert.equal((await sandbox.run(["echo", "$A; *"])).stdout, "$A; *\n");
assert.equal((await sandbox.run(["no-such-program"])).exit_code, 127);
assert.equal((await sandbox.run("sleep 100", { timeout_ms: 1000 })).exit_code, 124);
assert.equal((await sandbox.run("true", { timeout_ms: 3_600_000 })).ok, true);
await assert.rejects(sandbox.run("echo why >&2; false", { check: true }), (error) => error instanceof CommandError && /1\nwhy$/.test(error.message));
await assert.rejects(sandbox.run("true", { cwd: "/missing" }), { code: "ENOENT", apiCode: "cwd_not_found" });
await assert.rejects(sandbox.run("true", { timeout: 5 } as object), /timeout/);

// More than the server takes as a command, or keeps of its output.
assert.equal((await sandbox.run(`printf %s ${"x".repeat(2 << 20)} | wc -c`)).stdout, `${2 << 20}\n`);
const snow = "雪".repeat(1_000_000);
let streamed = "";
const whole = await sandbox.run("cat", { stdin: snow, onStdout: (text) => (streamed += text) });
assert.ok(whole.stdout === snow && streamed === snow && !whole.truncated && !whole.lossy);
const cut = await sandbox.run("cat", { stdin: snow, maxOutput: 2 << 20 });
assert.ok(cut.truncated && cut.stdout.length < snow.length);
assert.equal((await sandbox.run("cat", { stdin: new Uint8Array([0xff]) })).lossy, true);

{
  await using shell = await sandbox.stream("while read line; do echo got $line; done; exit 4", { open_stdin: true });
  await shell.write("one\n");
  assert.equal(await readUntil(shell, "\n"), "got one\n");
  await shell.write("two\n", { close: true });
  assert.equal(await readUntil(shell, "\n"), "got two\n");
  assert.equal((await shell.wait()).exit_code, 4);
}

const server = await sandbox.start("echo up; exec sleep 1000");
await readUntil(await sandbox.command(server.id), "up");
await assert.rejects(server.wait({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
assert.deepEqual((await sandbox.processes()).map((each) => each.execution_id), [server.id]);
await server.signal("SIGTERM");
assert.equal((await server.wait()).signal, "SIGTERM");

// An abort, a callback that throws and the end of a scope each kill the command.
const stop = new AbortController();
await assert.rejects(sandbox.run("echo up; sleep 1000", { signal: stop.signal, onStdout: () => stop.abort() }), { name: "AbortError" });
await assert.rejects(sandbox.run("yes", { onStdout: () => Promise.reject(new RangeError()) }), RangeError);
{
  await using flood = await sandbox.stream("yes");
  await readUntil(flood, "y");
}
assert.deepEqual(await sandbox.processes(), []);

const bash = { language: "bash" } as const;
let printed = "";
await sandbox.runCode("x=6", bash);
const cell = await sandbox.runCode("echo $((x * 7))", { ...bash, onStdout: (text) => (printed += text) });
assert.deepEqual([cell.stdout, printed, cell.error], ["42\n", "42\n", null]);
await sandbox.contexts.create({ ...bash, name: "other", cwd: "/tmp" });
assert.equal((await sandbox.runCode("echo $x$PWD; false", { context: "other" })).stdout, "/tmp\n");
await sandbox.contexts.restart("bash");
await sandbox.contexts.delete("other");
assert.equal((await sandbox.runCode("echo $x", bash)).stdout, "\n");
assert.deepEqual((await sandbox.contexts.list()).map((each) => each.name), ["bash"]);

await assert.rejects(sandbox.run("echo up; sleep 1000", { onStdout: () => sandbox.destroy() }), CommandLostError);
await assert.rejects(sandbox.run("true"), { code: "sandbox_ended", status: 404 });
