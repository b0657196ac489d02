// The account's API keys, and the apps that have signed in by OAuth.

/** @import { Key, Project, Visit } from "../types.js" */
import { get, post, remove, url } from "../lib/api.js";
import { secondsUntil } from "../lib/clock.js";
import { ask, choice, confirm, field, show } from "../lib/dialog.js";
import { h, place } from "../lib/dom.js";
import { expiry, moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { projectName } from "../lib/projects.js";
import { table } from "../lib/table.js";
import { badge, button, empty, heading, named, snippet } from "../lib/widgets.js";

const DAY = 86_400;
/** @type {[seconds: number, text: string][]} */
const LIFETIMES = [[3600, "In an hour"], [DAY, "In a day"], [30 * DAY, "In 30 days"], [365 * DAY, "In a year"]];
/** Time to fill in the form, during which the maker's own life gets shorter. */
const FORM_SECONDS = 600;

/** @param {string} title @param {{key: string, expires_at: string | null}} made */
export const showOnce = (title, { key, expires_at }) =>
  show(title, h("p", {}, "Copy it now. The server keeps only its hash, so it cannot be shown again. ", h("strong", {}, expiry(expires_at))), snippet(key));

/** @param {Key} maker */
function create({ expires_at, admin: isAdmin }) {
  const possible = LIFETIMES.filter(([seconds]) => !expires_at || seconds + FORM_SECONDS < secondsUntil(expires_at));
  const longest = expires_at ? `With your own key, at ${moment(expires_at)}` : "Never";
  ask("New key", [
    field("Name", { name: "name", required: true, placeholder: "What will use it" }),
    choice("Expires", "ttl", [["", longest], ...possible]),
    isAdmin && field("May manage accounts and credit", { name: "admin", type: "checkbox" }),
  ], "Create", async ({ name, ttl, admin }) => {
    showOnce("Your new key", await post("/v1/keys", { name, ttl_seconds: ttl && Number(ttl), admin: Boolean(admin) }));
  });
}

/** The server's rule: a key cannot revoke one that outranks or outlives it. @param {Key} own @param {Key} other */
function mayRevoke(own, other) {
  const end = (/** @type {Key} */ key) => (key.expires_at ? Date.parse(key.expires_at) : Infinity);
  return (own.admin || !other.admin) && end(other) <= end(own);
}

/** What is lost with the last key of its reach. @param {Key} key @param {Key[]} all */
function lockOut(key, all) {
  const others = all.filter((other) => other.id !== key.id && !other.project_id);
  if (key.admin) return !others.some((other) => other.admin) && "This is the last admin key. Only `sudo sandlot account recover` on the server's host can make another.";
  return !key.project_id && !others.length && "This is the account's last key. You will be locked out until an admin makes a new one.";
}

/** @param {Visit} visit */
export function keys({ account: { current_key }, signal }) {
  /** @type {Key[]} */
  let all = [];
  /** @type {Project[]} */
  let projects = [];

  /** @param {Key} key */
  function revoke(key) {
    const effect = key.id === current_key.id ? "You are signed in with this key, and will be signed out." : "Whatever uses it is refused from its next call on.";
    const warning = lockOut(key, all);
    confirm(`Revoke ${named(key)}?`, [warning && h("strong", {}, warning, " "), effect], "Revoke", () => remove(url`/v1/keys/${key.id}`));
  }

  /** @param {Key} key */
  function reach({ sandbox_id, project_id, admin }) {
    if (project_id) return sandbox_id ?? `Project ${projectName(project_id, projects)}`;
    return admin ? "Admin" : "The account";
  }

  /** @type {import("../lib/table.js").Column<Key>[]} */
  const shared = [
    ["Reach", reach],
    ["Created", (key) => moment(key.created_at)],
    ["Expires", (key) => moment(key.expires_at) || "Never"],
    ["", (key) => mayRevoke(current_key, key) && h("div", { class: "row" }, button("Revoke", () => revoke(key), "small danger")), "actions"],
  ];
  const keyRows = table((/** @type {Key} */ key) => key.id, [
    ["Name", (key) => [key.name ?? "Unnamed", " ", key.id === current_key.id && badge("", "this session")]],
    ["Key", (key) => key.hint && h("span", { class: "mono" }, `…${key.hint}`)],
    ...shared,
  ], empty("No keys"));
  const grantRows = table((/** @type {Key} */ key) => key.id, [
    ["App", ({ name, oauth }) => [name, h("div", { class: "mono muted fine" }, oauth?.redirect_uri)]],
    ["Renewed", ({ oauth }) => oauth && moment(oauth.refreshed_at)],
    ...shared,
  ], empty("No app has signed in", "claude.ai, ChatGPT and other MCP clients appear here once you allow them."));
  const [ofKeys, ofGrants] = [h("div"), h("div")];
  const page = h("div", { class: "stack" }, ofKeys, h("h2", { class: "section" }, "Apps signed in by OAuth"), ofGrants);

  async function load() {
    [{ data: all }, { data: projects }] = await Promise.all([get("/v1/keys", signal), get("/v1/projects", signal)]);
  }

  function draw() {
    place(ofKeys, keyRows(all.filter((key) => !key.oauth)));
    place(ofGrants, grantRows(all.filter((key) => key.oauth)));
    return page;
  }

  return [
    heading("Keys", "Give each agent or job its own, so that one can be revoked alone.", button("New key", () => create(current_key), "primary")),
    live(signal, load, draw, 10_000),
  ];
}
