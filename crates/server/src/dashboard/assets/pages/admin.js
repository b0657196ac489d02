// For an admin: the host's capacity, and every account with its credit.

/** @import { Account, Visit } from "../types.js" */
import { all, get, postOnce, url } from "../lib/api.js";
import { ask, field } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, money } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { button, empty, facts, heading } from "../lib/widgets.js";
import { showOnce } from "./keys.js";

/** @param {string} label */
const dollars = (label) => field(label, { name: "usd", type: "number", step: "any", value: 10, required: true });

function create() {
  ask("New account", [field("Name", { name: "name", required: true }), dollars("Credit in USD")], "Create", async ({ name, usd }) => {
    showOnce(`The first key of ${name}`, (await postOnce("/v1/admin/accounts", { name, credit_usd: Number(usd) })).key);
  });
}

/** @param {Account} account */
function grant({ id, name }) {
  const fields = [dollars("USD to add; a negative amount takes credit back"), field("Note", { name: "note", placeholder: "Optional" })];
  ask(`Credit for ${name}`, fields, "Grant", ({ usd, note }) => postOnce(url`/v1/admin/accounts/${id}/credit`, { credit_usd: Number(usd), note }));
}

/** @param {Record<string, any>} host */
function capacity(host) {
  /** @param {number} used @param {number} most @param {string} text */
  const gauge = (used, most, text) => [text, h("progress", { value: used, max: most, "aria-label": text })];
  const [memory, free] = [host.memory_mib * 2 ** 20, host.memory_available_mib * 2 ** 20];
  return [
    facts([
      ["Running", gauge(host.running_sandboxes, host.max_sandboxes, `${host.running_sandboxes} of ${host.max_sandboxes}`)],
      ["Memory in use", gauge(memory - free, memory, `${bytes(memory - free)} of ${bytes(memory)}`)],
      ["Disk free", bytes(host.disk_available_bytes)],
      ["Paused · pooled", `${host.paused_sandboxes} · ${host.pooled_sandboxes}`],
    ], "figures"),
    h("p", { class: "muted" }, `Sandlot ${host.version} on ${host.cpus} CPUs, with ${host.backend}: ${host.backend_reason}.`),
  ];
}

/** @param {Visit} visit */
export function admin({ signal }) {
  const rows = table((/** @type {Account} */ account) => account.id, [
    ["Account", ({ id, name }) => [name, h("div", { class: "mono muted fine" }, id)]],
    ["Credit", ({ credit_usd }) => (credit_usd === null ? "Unmetered" : money(credit_usd)), "number"],
    ["Sandboxes", ({ active_sandboxes, limits }) => [String(active_sandboxes), limits.max_sandboxes !== null && ` of ${limits.max_sandboxes}`], "number"],
    ["Stored", (account) => bytes(account.stored_bytes), "number"],
    ["", (account) => account.credit_usd !== null && h("div", { class: "row" }, button("Grant credit", () => grant(account), "small")), "actions"],
  ], empty("No accounts"));
  return [
    heading("Admin", "This host, and the accounts that share it.", button("New account", create, "primary")),
    h("div", { class: "stack" }, live(signal, () => get("/v1/admin/host", signal), capacity), live(signal, () => all("/v1/admin/accounts", signal), rows, 5000)),
  ];
}
