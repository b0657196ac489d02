// The MCP servers that a local sandbox hosts.

/** @import { HostedServer, Sandbox } from "../../types.js" */
import { get, url } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { live } from "../../lib/live.js";
import { card, snippet } from "../../lib/widgets.js";

/** The URL is its own credential, so no key goes with it. @param {string} address @param {AbortSignal} signal */
async function listTools(address, signal) {
  const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" });
  // By path, since the public URL may not be the origin that this page came from.
  const text = await (await fetch(new URL(address).pathname, { method: "POST", headers, body, signal })).text();
  const reply = JSON.parse(text.match(/^data: ?(.+)$/gm)?.at(-1)?.slice(5) ?? text);
  if (!reply.result) throw new Error(reply.error?.message ?? "The server listed no tools.");
  return /** @type {{name: string, description?: string}[]} */ (reply.result.tools);
}

/** Loads only when opened, since asking wakes a paused sandbox. @param {string} title @param {() => Node} load */
function section(title, load) {
  const body = h("div");
  return h("details", { class: "fold", ontoggle: () => body.firstChild || fill(body, load()) }, h("summary", {}, title), body);
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function servers({ id }, signal) {
  /** @param {HostedServer} server */
  function describe({ server_name, mcp_server_url, metadata }) {
    const tools = () => live(signal, () => listTools(mcp_server_url, signal), (found) => {
      return h("dl", { class: "terms" }, found.map(({ name, description }) => [h("dt", { class: "mono" }, name), h("dd", { class: "muted" }, description)]));
    }, Infinity);
    const log = () => live(signal, () => get(url`/local-sandbox/${id}/servers/${server_name}/log`, signal), (reply) => {
      return h("pre", { class: "output", tabindex: 0 }, reply.log || "Nothing has been logged.");
    }, Infinity);
    const origin = h("p", { class: "muted" }, `${metadata.package} ${metadata.version}`, metadata.stand_in && ", a stand-in");
    return card(server_name, origin, snippet(mcp_server_url), section("Tools", tools), section("Log", log));
  }
  /** @type {Node | undefined} */
  let cards;
  return live(signal, () => get(url`/local-sandbox/${id}`, signal), (local) => (cards ??= h("div", { class: "stack" }, local.servers.map(describe))), Infinity);
}
