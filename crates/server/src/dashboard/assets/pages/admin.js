// For an admin: the host's capacity, and every account with its credit and limits.

/** @import { Account, Key, Visit } from "../types.js" */
import { all, get, patch, post, postOnce, url } from "../lib/api.js";
import { ask, field } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, moment, money } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { button, empty, facts, heading, named } from "../lib/widgets.js";
import { showOnce } from "./keys.js";

/** @type {[name: string, label: string, unit: number][]} */
const LIMITS = [
  ["max_sandboxes", "Sandboxes at once", 1],
  ["max_lifetime_seconds", "Longest lifetime in minutes", 60],
  ["max_stored_bytes", "Storage in GiB", 2 ** 30],
  ["max_requests_per_minute", "Requests a minute", 1],
];

/** @param {string} label */
const dollars = (label) => field(label, { name: "usd", type: "number", step: "any", value: 10, required: true });

/** No key outlives the one that made it. @param {Key} maker */
const expiryNote = ({ expires_at }) => expires_at && h("p", { class: "notice" }, `Its key will expire with yours, at ${moment(expires_at)}. For one that lasts, sign in with a key that does.`);

/** @param {Key} maker */
function create(maker) {
  ask("New account", [field("Name", { name: "name", required: true }), dollars("Credit in USD"), expiryNote(maker)], "Create", async ({ name, usd }) => {
    showOnce(`The first key of ${name}`, await postOnce("/v1/admin/accounts", { name, credit_usd: Number(usd) }));
  });
}

/** @param {Account} account @param {Key} maker */
function createKey(account, maker) {
  const note = h("p", {}, "It reaches the whole account, and shows in that account's list. Its other keys stay.");
  ask(`New key for ${named(account)}`, [note, expiryNote(maker)], "Create", async () => {
    showOnce(`A new key of ${account.name}`, await post(url`/v1/admin/accounts/${account.id}/keys`));
  });
}

/** @param {string} id */
async function edit(id) {
  const path = url`/v1/admin/accounts/${id}`;
  const account = await get(path);
  /** @param {string} name @param {number} unit */
  const current = (name, unit) => (account.limits[name] === null ? undefined : account.limits[name] / unit);
  ask(`Edit ${named(account)}`, [
    field("Name", { name: "name", value: account.name, required: true }),
    LIMITS.map(([name, label, unit]) => field(label, { name, type: "number", min: 0, step: unit > 1 ? "any" : 1, value: current(name, unit), placeholder: "No limit" })),
    field("May run commands as a sandbox's root", { name: "root", type: "checkbox", checked: account.limits.allow_root }),
  ], "Save", (values) => {
    const limits = LIMITS.map(([name, , unit]) => [name, values[name] ? Math.round(Number(values[name]) * unit) : null]);
    return patch(path, { name: values.name, limits: { ...Object.fromEntries(limits), allow_root: Boolean(values.root) } });
  });
}

/** @param {Account} account */
function grant(account) {
  const fields = [dollars("USD to add; a negative amount takes credit back"), field("Note", { name: "note", placeholder: "Optional" })];
  ask(`Credit for ${named(account)}`, fields, "Grant", ({ usd, note }) => postOnce(url`/v1/admin/accounts/${account.id}/credit`, { credit_usd: Number(usd), note }));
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
export function admin({ account: { current_key }, signal }) {
  /** @param {Account} account */
  const tools = (account) => h("div", { class: "row" },
    account.credit_usd !== null && button("Grant credit", () => grant(account), "small"),
    button("Edit", () => edit(account.id), "small"),
    button("New key", () => createKey(account, current_key), "small"),
  );
  const rows = table((/** @type {Account} */ account) => account.id, [
    ["Account", ({ id, name }) => [name, h("div", { class: "mono muted fine" }, id)]],
    ["Credit", ({ credit_usd }) => (credit_usd === null ? "Unmetered" : money(credit_usd)), "number"],
    ["Sandboxes", ({ active_sandboxes, limits }) => [String(active_sandboxes), limits.max_sandboxes !== null && ` of ${limits.max_sandboxes}`], "number"],
    ["Stored", (account) => bytes(account.stored_bytes), "number"],
    ["", tools, "actions"],
  ], empty("No accounts"));
  return [
    heading("Admin", "This host, and the accounts that share it.", button("New account", () => create(current_key), "primary")),
    h("div", { class: "stack" }, live(signal, () => get("/v1/admin/host", signal), capacity), live(signal, () => all("/v1/admin/accounts", signal), rows, 5000)),
  ];
}
