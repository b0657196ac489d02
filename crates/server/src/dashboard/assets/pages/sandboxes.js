// Every sandbox of the account, with forks beneath their sources.

/** @import { Sandbox, Visit } from "../types.js" */
import { newest, post } from "../lib/api.js";
import { h, place, update } from "../lib/dom.js";
import { money, timeLeft, words } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { badge, button, chips, empty, heading, refresh, sandboxLink } from "../lib/widgets.js";
import { instructions } from "./connect.js";
import { actions, create, hasEnded, open } from "./sandbox/actions.js";

/** @typedef {Sandbox & {depth: number}} Row */
const MAX_INDENT = 6;
/** Ended sandboxes only accumulate, so a view that has them shows the newest thousand. */
const PAGES_WITH_ENDED = 10;
const FILTERS = [["", "Active"], ["status=running", "Running"], ["status=paused", "Paused"], ["status=failed", "Failed"], ["include_deleted=true", "All, ended too"]];

/** A fork whose source is not in the list stands at the top level. @param {Sandbox[]} list @returns {Row[]} */
function asTree(list) {
  const ids = new Set(list.map(({ id }) => id));
  /** @type {Map<string | null, Sandbox[]>} */
  const children = new Map();
  for (const sandbox of list) {
    const parent = ids.has(sandbox.parent_id ?? "") ? sandbox.parent_id : null;
    children.set(parent, [...(children.get(parent) ?? []), sandbox]);
  }
  /** @param {string | null} parent @param {number} depth @returns {Row[]} */
  const below = (parent, depth) => (children.get(parent) ?? []).flatMap((each) => [{ ...each, depth }, ...below(each.id, depth + 1)]);
  return below(null, 0);
}

/** @param {Sandbox} sandbox @param {string} search */
function matches({ id, name, image, backend, group, labels }, search) {
  const text = [id, name, image, backend, group, ...Object.entries(labels).map((pair) => pair.join("="))].join(" ").toLowerCase();
  return search.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

/** @param {Row} row */
function title({ id, name, depth }) {
  const branch = depth > 0 && h("span", { class: "branch", role: "img", "aria-label": `fork, level ${depth}` });
  const element = h("div", { class: "tree" }, branch, h("div", {}, sandboxLink({ id, name }), name && h("div", { class: "mono muted fine" }, id)));
  element.style.marginLeft = `${Math.max(0, Math.min(depth, MAX_INDENT) - 1) * 1.25}rem`;
  return element;
}

/** @param {Visit} visit */
export function sandboxes({ account, signal }) {
  const rows = table((/** @type {Row} */ row) => row.id, [
    ["Sandbox", title],
    ["Status", (row) => badge(row.status, words(row.end_reason ?? row.status))],
    ["Image", (row) => [row.image, h("div", { class: "muted fine whole" }, `${row.backend} · ${row.size}`)]],
    ["Labels", (row) => chips(row.labels)],
    ["Time left", (row) => (hasEnded(row) ? "" : timeLeft(row)), "number"],
    ["Cost", (row) => money(row.cost_usd), "number"],
    ["", (row) => actions(row, "small"), "actions"],
  ], empty("No sandbox matches", "Try another search or filter."));
  const first = button("Create a sandbox", async () => open(await post("/v1/sandboxes")), "primary");
  const start = h("div", { class: "stack" }, empty("No sandboxes are running", "Make one to look around, or connect an agent and watch them appear.", h("br"), first), instructions());
  const search = h("input", { type: "search", placeholder: "Search names, ids, images, groups and labels", "aria-label": "Search", oninput: () => draw() });
  const filter = h("select", { "aria-label": "Filter", onchange: refresh }, FILTERS.map(([value, text]) => h("option", { value }, text)));
  const [view, count] = [h("div"), h("span", { class: "muted" })];
  /** @type {Sandbox[]} */
  let list = [];
  let hasMore = false;

  function draw() {
    const found = list.filter((sandbox) => matches(sandbox, search.value));
    place(view, list.length || filter.value ? rows(asTree(found)) : start);
    update(count, `${found.length} ${found.length === 1 ? "sandbox" : "sandboxes"}`, hasMore && ` among the newest ${list.length}`);
    return view;
  }

  async function load() {
    ({ data: list, has_more: hasMore } = await newest(`/v1/sandboxes?${filter.value}`, signal, /deleted|failed/.test(filter.value) ? PAGES_WITH_ENDED : undefined));
  }

  return [
    heading("Sandboxes", "Each has its own kernel, and ends when its time is up.", button("New sandbox", () => create(account), "primary")),
    h("div", { class: "row toolbar" }, search, filter, count),
    live(signal, load, draw, 2000),
  ];
}
