// The account's API keys.

/** @import { Key, Visit } from "../types.js" */
import { get, post, remove, url } from "../lib/api.js";
import { ask, choice, confirm, field, show } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { badge, button, empty, heading, snippet } from "../lib/widgets.js";

const DAY = 86_400;

/** @param {string} title @param {string} secret */
export const showOnce = (title, secret) => show(title, h("p", {}, "Copy it now. The server keeps only its hash, so it cannot be shown again."), snippet(secret));

/** @param {Key} maker */
function create(maker) {
  ask("New key", [
    field("Name", { name: "name", required: true, placeholder: "What will use it" }),
    choice("Expires", "ttl", [["", maker.expires_at ? "With the key that you are signed in with" : "Never"], [`${DAY}`, "In a day"], [`${30 * DAY}`, "In 30 days"], [`${365 * DAY}`, "In a year"]]),
    maker.admin && field("May manage accounts and credit", { name: "admin", type: "checkbox" }),
  ], "Create", async ({ name, ttl, admin }) => {
    showOnce("Your new key", (await post("/v1/keys", { name, ttl_seconds: ttl && Number(ttl), admin: Boolean(admin) })).key);
  });
}

/** @param {Visit} visit */
export function keys({ account: { current_key }, signal }) {
  /** @param {Key} key */
  function revoke({ id, name }) {
    const warning = id === current_key.id ? "You are signed in with this key, and will be signed out." : "Whatever uses it is refused from its next call on.";
    confirm(`Revoke ${name ?? "this key"}?`, warning, "Revoke", () => remove(url`/v1/keys/${id}`));
  }
  const rows = table((/** @type {Key} */ key) => key.id, [
    ["Name", (key) => [key.name ?? "Unnamed", " ", key.id === current_key.id && badge("", "this session")]],
    ["Key", (key) => h("span", { class: "mono" }, `…${key.hint}`)],
    ["Reach", (key) => key.sandbox_id ?? key.project_id ?? (key.admin ? "Admin" : "The account")],
    ["Created", (key) => moment(key.created_at)],
    ["Expires", (key) => moment(key.expires_at) || "Never"],
    ["", (key) => h("div", { class: "row" }, button("Revoke", () => revoke(key), "small danger")), "actions"],
  ], empty("No keys"));
  return [
    heading("Keys", "Give each agent or job its own, so that one can be revoked alone.", button("New key", () => create(current_key), "primary")),
    live(signal, () => get("/v1/keys", signal), ({ data }) => rows(data), 10_000),
  ];
}
