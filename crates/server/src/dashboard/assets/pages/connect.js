// How to point an MCP client or the CLI at this server.

import { post } from "../lib/api.js";
import { fill, h, update } from "../lib/dom.js";
import { expiry } from "../lib/format.js";
import { button, card, heading, snippet } from "../lib/widgets.js";

/** @param {string} key */
function settings(key) {
  const [endpoint, authorization] = [`${location.origin}/v1/mcp`, `Bearer ${key}`];
  const config = { mcpServers: { sandlot: { url: endpoint, headers: { Authorization: authorization } } } };
  // The installer's directory is often not on the PATH yet.
  const commands = [`curl -fsS ${location.origin}/install.sh | sh`, 'export PATH="$HOME/.local/bin:$PATH"', `sandlot login --url ${location.origin} --token ${key}`];
  return [
    card("Claude Code", snippet(`claude mcp add --transport http sandlot ${endpoint} --header "Authorization: ${authorization}"`)),
    card("Cursor and other MCP clients", snippet(JSON.stringify(config, null, 2))),
    card("Command line", snippet(commands.join("\n"))),
    card("claude.ai and ChatGPT", h("p", { class: "muted" }, "Add a custom connector with this URL. They sign in here and need no key, but must reach this server over HTTPS."), snippet(`${endpoint}?auth=required`)),
  ];
}

/** The signed-in key is never shown: it may be an admin's, and screens get shared. */
export function instructions() {
  const view = h("div", { class: "stack" });
  const makeKey = button("Make a key and fill it in", async () => {
    const { key, expires_at } = await post("/v1/keys", { name: "MCP client" });
    update(view, h("div", { class: "notice" }, `These now hold a new key, shown only this once. ${expiry(expires_at)}`), settings(key));
  }, "small");
  return fill(view, h("div", { class: "notice" }, "The settings below need an API key in place of YOUR_KEY.", makeKey), settings("YOUR_KEY"));
}

export const connect = () => [heading("Connect", "Give an agent its own sandboxes over MCP, or use them from a shell."), instructions()];
