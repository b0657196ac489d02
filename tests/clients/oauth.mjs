// Signs in by OAuth through an official TypeScript client.
// usage: node oauth.mjs 1|2 ENDPOINT CALLBACK. Prints the URL to open, reads from stdin the URL at which the browser
// ended, and prints "done" once a tool has worked before and after a refresh.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";

const [major, endpoint, callback] = process.argv.slice(2);
const modules = major === "1" ? ["sdk/client/index.js", "sdk/client/auth.js", "sdk/client/streamableHttp.js"] : ["client"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

/** @type {Record<string, any>} */
const saved = {};
const save = (/** @type {string} */ name) => (/** @type {unknown} */ value) => void (saved[name] = value);
const authProvider = {
  redirectUrl: callback,
  clientMetadata: { client_name: `TypeScript ${major}`, redirect_uris: [callback], token_endpoint_auth_method: major === "1" ? "client_secret_post" : "none" },
  clientInformation: () => saved.client,
  saveClientInformation: save("client"),
  tokens: () => saved.tokens,
  saveTokens: save("tokens"),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: save("verifier"),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: save("discovery"),
  redirectToAuthorization: (/** @type {URL} */ url) => console.log(url.href),
};

const transport = new sdk.StreamableHTTPClientTransport(new URL(endpoint), { authProvider });
const client = new sdk.Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
const list = () => client.callTool({ name: "list_sandboxes", arguments: {} });

await client.connect(transport);
assert.ok((await client.listTools()).tools.length > 0);
await assert.rejects(list(), sdk.UnauthorizedError);
const answer = new URL(await text(process.stdin)).searchParams;
await transport.finishAuth(major === "1" ? answer.get("code") : answer);
assert.deepEqual((await list()).structuredContent.data, []);

const { refresh_token } = saved.tokens;
saved.tokens.access_token += "-no-longer-valid";
assert.deepEqual((await list()).structuredContent.data, []);
assert.notEqual(saved.tokens.refresh_token, refresh_token);
await client.close();
console.log("done");
