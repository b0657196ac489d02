// What users do with E2B's JavaScript SDK. The argument is the directory that it is installed in.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

// Without this the SDK would call E2B's cloud.
assert.match(process.env.E2B_DOMAIN ?? "", /localhost(:\d+)?$/);
const { Sandbox, CommandExitError, FileNotFoundError } = createRequire(`${process.argv[2]}/`)("e2b");

const sandbox = await Sandbox.create({ metadata: { client: "j s" }, envs: { SHARED: "shared" } });
const { commands, files, pty } = sandbox;
assert.equal((await commands.run("echo $SHARED $PWD")).stdout, "shared /home/user\n");
await assert.rejects(commands.run("exit 3"), CommandExitError);
const cat = await commands.run("head -n 1", { background: true, stdin: true });
assert.equal((await commands.list())[0].pid, cat.pid);
await commands.sendStdin(cat.pid, "line\n");
assert.equal((await cat.wait()).stdout, "line\n");

let screen = "";
const onData = (/** @type {Uint8Array} */ bytes) => void (screen += Buffer.from(bytes).toString());
const terminal = await pty.create({ cols: 90, rows: 20, onData });
await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /20 90/);

assert.equal(await files.makeDir("a"), true);
/** @type {(event: unknown) => void} */
let report = () => {};
const changed = new Promise((resolve) => (report = resolve));
const watch = await files.watchDir("a", report);
await files.write([{ path: "a/one", data: "1" }, { path: "a/empty", data: "" }]);
assert.equal((await changed).type, "create");
await watch.stop();
assert.deepEqual([await files.read("a/one"), await files.read("a/empty")], ["1", ""]);
assert.equal((await files.rename("a/one", "a/two")).size, 1);
await assert.rejects(files.read("a/one"), FileNotFoundError);
assert.equal(await (await fetch(await sandbox.downloadUrl("a/two"))).text(), "1");

await sandbox.pause();
const [paused] = await Sandbox.list({ query: { state: ["paused"], metadata: { client: "j s" } } }).nextItems();
const resumed = await Sandbox.connect(paused.sandboxId);
assert.equal((await resumed.files.list("a")).length, 2);
await resumed.kill();
assert.equal(await sandbox.isRunning(), false);
