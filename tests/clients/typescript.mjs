// The typical flow through an official TypeScript client, in both profiles and over both transports.
// usage: node typescript.mjs 1|2 BINARY, with SANDLOT_URL and SANDLOT_API_KEY set. Prints a line for each flow.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";

const [major, binary] = process.argv.slice(2);
const { SANDLOT_URL = "", SANDLOT_API_KEY = "" } = process.env;
const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const SERVE = "node -e 'http.createServer((_, r) => r.end(fs.readFileSync(\"page\"))).listen(8000)' >/dev/null 2>&1 &";
const WAIT = "curl -fsS --retry 100 --retry-connrefused --retry-delay 1 localhost:8000";

/** @param {string} url Asks loopback, since not every resolver knows `*.localhost`. */
async function fetchPreview(url) {
  const { host, port } = new URL(url);
  const [response] = await once(http.get({ host: "127.0.0.1", port, headers: { host }, agent: false }), "response");
  return text(response);
}

/** @param {string} profile @param {unknown} transport */
async function typicalFlow(profile, transport) {
  const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(transport);
  /** @param {string} name @param {object} args */
  const call = async (name, args) => {
    const result = await client.callTool({ name, arguments: args });
    assert.ok(!result.isError, JSON.stringify(result));
    return result.structuredContent;
  };
  const cps = profile === "cps";
  const { tools } = await client.listTools();
  const { sandbox_id } = await call("create_sandbox", {});
  await call("write_file", { sandbox_id, path: "page", content: "héllo" });
  const command = `${SERVE} ${WAIT}`;
  const ran = await call(cps ? "run" : "run_command", { sandbox_id, command: cps ? ["sh", "-c", command] : command });
  assert.deepEqual([ran.exit_code, ran.stdout], [0, "héllo"]);
  assert.equal((await call("read_file", { sandbox_id, path: "page" })).content, "héllo");
  const { url } = await call(cps ? "expose" : "expose_port", { sandbox_id, port: 8000 });
  assert.equal(await fetchPreview(url), "héllo");
  await call(cps ? "destroy" : "destroy_sandbox", { sandbox_id });
  const era = client.getNegotiatedProtocolVersion?.() ?? "handshake";
  await client.close();
  return `${tools.length} tools, ${era}`;
}

for (const profile of ["default", "cps"]) {
  const requestInit = { headers: { authorization: `Bearer ${SANDLOT_API_KEY}` } };
  const transports = {
    http: new sdk.StreamableHTTPClientTransport(new URL(`${SANDLOT_URL}/v1/mcp?profile=${profile}`), { requestInit }),
    stdio: new sdk.StdioClientTransport({ command: binary, args: ["mcp", "--profile", profile], env: process.env }),
  };
  for (const [name, transport] of Object.entries(transports)) {
    console.log(`${profile} over ${name}: ${await typicalFlow(profile, transport)}`);
  }
}
