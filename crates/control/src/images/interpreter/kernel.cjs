// A Jupyter kernel for JavaScript and TypeScript on Node.
//
// Cells run in V8's REPL mode, which allows `await` and declaring a name again. Unlike IJavascript's and Deno's kernels,
// this one keeps its variables when it is interrupted, whether the cell computes or awaits.

const { createHmac, randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const { inspect, types } = require("node:util");
const vm = require("node:vm");
const acorn = require("acorn");
const walk = require("acorn-walk");
const zmq = require("zeromq");

const DELIMITER = "<IDS|MSG>";
/** Output is published at most this often, so that a loop of short lines does not become a flood of messages. */
const FLUSH_MS = 50;

const connection = JSON.parse(readFileSync(process.argv[2], "utf8"));
const sessionId = randomUUID();
// With no timeout a message leaves at once, even while a cell holds the event loop.
const iopub = new zmq.Publisher({ sendTimeout: 0, sendHighWaterMark: 0 });
const inspector = new Session();
/** The header of the latest request, to which output belongs. */
let parent = {};
let executionCount = 0;
let abandonCell = () => {};

function sign(parts) {
  return parts.reduce((hmac, part) => hmac.update(part), createHmac("sha256", connection.key)).digest("hex");
}

function frames(type, content) {
  const date = new Date().toISOString();
  const header = { msg_id: randomUUID(), session: sessionId, username: "kernel", date, msg_type: type, version: "5.3" };
  const parts = [header, parent, {}, content].map((part) => JSON.stringify(part));
  return [DELIMITER, sign(parts), ...parts];
}

const unsent = { stdout: "", stderr: "" };
let flushedAt = 0;
let flushTimer;

function flush() {
  for (const [name, text] of Object.entries(unsent)) {
    unsent[name] = "";
    if (text) iopub.send(frames("stream", { name, text }));
  }
  clearTimeout(flushTimer);
  flushTimer = undefined;
  flushedAt = Date.now();
}

function publish(type, content) {
  flush();
  iopub.send(frames(type, content));
}

function captureOutput() {
  for (const name of Object.keys(unsent)) {
    process[name].write = (chunk, ...rest) => {
      unsent[name] += typeof chunk === "string" ? chunk : Buffer.from(chunk).toString();
      if (Date.now() - flushedAt >= FLUSH_MS) flush();
      else flushTimer ??= setTimeout(flush, FLUSH_MS);
      if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
      return true;
    };
  }
}

/** An `import` declaration as a statement that a script may hold. */
function importStatement({ specifiers, source }) {
  const load = `await __import(${source.raw})`;
  const bindings = specifiers.map(({ type, imported, local }) =>
    type === "ImportNamespaceSpecifier"
      ? local.name
      : `{ ${imported?.raw ?? imported?.name ?? "default"}: ${local.name} }`,
  );
  return bindings.length ? `var ${bindings.map((binding) => `${binding} = ${load}`).join(", ")};` : `void ${load};`;
}

function withoutImports(code) {
  const edits = [];
  const tree = acorn.parse(code, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
  });
  walk.simple(tree, {
    ImportDeclaration: (node) => edits.push([node.start, node.end, importStatement(node)]),
    ImportExpression: (node) => edits.push([node.start, node.start, "__"]),
  });
  edits.sort(([first], [second]) => second - first);
  return edits.reduce((text, [start, end, replacement]) => text.slice(0, start) + replacement + text.slice(end), code);
}

/** What is neither JavaScript nor TypeScript is left as it is, for V8 to say what is wrong. */
function toScript(code) {
  const options = { transforms: ["typescript"], keepUnusedImports: true, disableESTransforms: true };
  for (const convert of [() => code, () => require("sucrase").transform(code, options).code]) {
    try {
      return withoutImports(convert());
    } catch {
      continue;
    }
  }
  return code;
}

/** The value behind one of the inspector's handles. */
function valueOf({ objectId, value, unserializableValue }) {
  inspector.post("Runtime.evaluate", { expression: "globalThis", objectGroup: "cell" }, (_, { result }) => {
    inspector.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this.__value = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
  });
  const found = globalThis.__value;
  delete globalThis.__value;
  inspector.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return found;
}

/** Resolves to `{ value }`, so that a promise as the cell's value is not awaited by accident. */
function evaluate(code) {
  return new Promise((resolve, reject) => {
    abandonCell = () => reject(new Error("the cell was interrupted"));
    const expression = `${toScript(code)}\n//# sourceURL=cell-${executionCount}`;
    globalThis.__start = () => {
      delete globalThis.__start;
      inspector.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (error, reply) => {
        if (error) reject(error);
        // The inspector cannot be called from its own callback.
        else setImmediate(() => settle(reply));
      });
    };
    const settle = ({ result, exceptionDetails }) =>
      exceptionDetails ? reject(valueOf(exceptionDetails.exception ?? result)) : resolve({ value: valueOf(result) });
    // This is what lets a signal end a loop that never yields.
    vm.runInThisContext("__start()", { breakOnSigint: true });
  });
}

function describe(thrown) {
  if (!types.isNativeError(thrown)) return { ename: "Error", evalue: inspect(thrown), traceback: [] };
  const lines = String(thrown.stack).split("\n");
  const ownFrames = lines.findIndex((line) => line.includes("node:inspector") || line.includes(__filename));
  const traceback = ownFrames < 0 ? lines : lines.slice(0, ownFrames);
  return { ename: String(thrown.name), evalue: String(thrown.message), traceback };
}

async function execute({ code, silent }) {
  if (!silent) executionCount += 1;
  const counted = { execution_count: executionCount };
  try {
    const { value } = await evaluate(code);
    if (value !== undefined && !silent) {
      publish("execute_result", { ...counted, data: { "text/plain": inspect(value) }, metadata: {} });
    }
    return { status: "ok", ...counted };
  } catch (thrown) {
    const error = describe(thrown);
    publish("error", error);
    return { status: "error", ...counted, ...error };
  }
}

const handlers = {
  execute_request: execute,
  kernel_info_request: () => ({
    status: "ok",
    protocol_version: "5.3",
    implementation: "sandlot-node",
    language_info: { name: "javascript", version: process.versions.node, file_extension: ".js" },
  }),
  shutdown_request: () => process.exit(0),
};

async function serve(socket) {
  for await (const message of socket) {
    const at = message.findIndex((frame) => frame.toString() === DELIMITER);
    const [signature, ...parts] = message.slice(at + 1, at + 6).map(String);
    if (at < 0 || signature !== sign(parts)) continue;
    const header = JSON.parse(parts[0]);
    if (!Object.hasOwn(handlers, header.msg_type)) continue;
    parent = header;
    publish("status", { execution_state: "busy" });
    const reply = await handlers[header.msg_type](JSON.parse(parts[3]));
    await socket.send([...message.slice(0, at), ...frames(header.msg_type.replace("_request", "_reply"), reply)]);
    publish("status", { execution_state: "idle" });
  }
}

async function main() {
  const [shell, control, stdin] = [new zmq.Router(), new zmq.Router(), new zmq.Router()];
  const heartbeat = new zmq.Reply();
  const separator = connection.transport === "ipc" ? "-" : ":";
  for (const [name, socket] of Object.entries({ iopub, shell, control, stdin, hb: heartbeat })) {
    await socket.bind(`${connection.transport}://${connection.ip}${separator}${connection[`${name}_port`]}`);
  }
  inspector.connect();
  captureOutput();
  // Modules are looked for from the working directory, as for a script that lay there.
  const filename = `${process.cwd()}/cell.js`;
  const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  globalThis.require = createRequire(filename);
  const importer = "(name, options) => import(name, options)";
  globalThis.__import = vm.runInThisContext(importer, { filename, importModuleDynamically });
  globalThis.display = (data) => publish("display_data", { data, metadata: {} });
  process.on("SIGINT", () => abandonCell());
  // An error in a timer or a forgotten promise must not cost the variables.
  process.on("uncaughtException", (error) => console.error("Uncaught", error));
  serve(shell);
  serve(control);
  for await (const ping of heartbeat) await heartbeat.send(ping);
}

main();
