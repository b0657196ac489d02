// How to point an MCP client or the CLI at this server.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { button, card, heading, snippet } from "../lib/widgets.js";

/** @param {string} key */
function settings(key) {
  const [endpoint, authorization] = [`${location.origin}/v1/mcp`, `Bearer ${key}`];
  const config = { mcpServers: { sandlot: { url: endpoint, headers: { Authorization: authorization } } } };
  return [
    card("Claude Code", snippet(`claude mcp add --transport http sandlot ${endpoint} --header "Authorization: ${authorization}"`)),
    card("Cursor and other MCP clients", snippet(JSON.stringify(config, null, 2))),
    card("Command line", snippet(`curl -fsS ${location.origin}/install.sh | sh\nSANDLOT_URL=${location.origin} sandlot login --token ${key}`)),
  ];
}

/** The signed-in key is never shown: it may be an admin's, and screens get shared. */
export function instructions() {
  const view = h("div", { class: "stack" });
  const makeKey = button("Make a key and fill it in", async () => {
    const { key } = await post("/v1/keys", { name: "MCP client" });
    fill(view, h("div", { class: "notice" }, "These now hold a new key, shown only this once."), settings(key));
  }, "small");
  return fill(view, h("div", { class: "notice" }, "The settings below need an API key in place of YOUR_KEY.", makeKey), settings("YOUR_KEY"));
}

export const connect = () => [heading("Connect", "Give an agent its own sandboxes over MCP, or use them from a shell."), instructions()];
