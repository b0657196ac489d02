// The typical flow through an official TypeScript client, in both profiles and over both transports.
// usage: node typescript.mjs 1|2 BINARY APP, with SANDLOT_URL and SANDLOT_API_KEY set. APP is Perl that serves the
// file `page` on port 8000. Prints a line for each flow.

import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

const [major, binary, app] = process.argv.slice(2);
const { SANDLOT_URL = "", SANDLOT_API_KEY = "" } = process.env;
const modules =
  major === "1"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

/** @param {string} url Asks loopback, since not every resolver knows `*.localhost`, until the app listens. */
async function fetchPreview(url) {
  const { host, port } = new URL(url);
  for (let attempt = 1; ; attempt++) {
    const [response] = await once(http.get({ host: "127.0.0.1", port, headers: { host }, agent: false }), "response");
    const page = await text(response);
    if (response.statusCode === 200 || attempt === 1000) return page;
    await setTimeout(100);
  }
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
  await call("write_file", { sandbox_id, path: "app.pl", content: app });
  const command = "perl app.pl & cat page";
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
