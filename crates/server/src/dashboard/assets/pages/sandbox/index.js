// One sandbox: its facts, and a tab for each thing that can be seen or done in it.

/** @import { Child, Sandbox, Visit } from "../../types.js" */
import { get, url } from "../../lib/api.js";
import { fill, h, route, update } from "../../lib/dom.js";
import { bytes, moment, money, timeLeft, words } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { badge, chips, empty, facts, sandboxLink } from "../../lib/widgets.js";
import { actions, hasEnded } from "./actions.js";
import { commands } from "./commands.js";
import { files } from "./files.js";
import { metrics } from "./metrics.js";
import { network } from "./network.js";
import { previews } from "./previews.js";
import { servers } from "./servers.js";
import { snapshots } from "./snapshots.js";

/** @typedef {(sandbox: Sandbox, signal: AbortSignal) => Child} Tab */

/** @type {Tab} */
const terminal = ({ id }) => [
  h("iframe", { class: "terminal", title: "Terminal", src: url`/dashboard/terminal.html#${id}` }),
  h("p", { class: "muted fine" }, "Shift+Tab leaves the terminal. The shell keeps running when you leave this page, until you exit it."),
];

/** @type {[name: string, title: string, tab: Tab, needsGuest: boolean][]} */
const TABS = [
  ["commands", "Commands", commands, false],
  ["terminal", "Terminal", terminal, true],
  ["files", "Files", files, true],
  ["previews", "Previews", previews, true],
  ["metrics", "Metrics", metrics, true],
  ["network", "Network", network, false],
  ["snapshots", "Snapshots", snapshots, false],
  ["servers", "MCP servers", servers, true],
];

/** @param {Sandbox} sandbox */
function summary(sandbox) {
  const { cpus, memory_mib, disk_gib } = sandbox.resources;
  /** @type {[string, Child][]} */
  const known = [
    ["Image", sandbox.image],
    ["Backend", sandbox.backend],
    ["Size", `${cpus} vCPU · ${bytes(memory_mib * 2 ** 20)} · ${disk_gib} GiB disk`],
    ["Created", moment(sandbox.created_at)],
    hasEnded(sandbox) ? ["Ended", moment(sandbox.deleted_at)] : ["Time left", timeLeft(sandbox)],
    ["Kept until", moment(sandbox.kept_until)],
    ["Cost", money(sandbox.cost_usd)],
    ["Forked from", sandbox.parent_id && sandboxLink({ id: sandbox.parent_id, name: null })],
    ["Group", sandbox.group && [h("a", { href: route("groups") }, sandbox.group), sandbox.hostnames.length > 0 && `, as ${sandbox.hostnames.join(", ")}`]],
    ["Volumes", sandbox.volumes.length > 0 && sandbox.volumes.map(({ name, path, read_only }) => h("div", {}, h("a", { href: route("volumes") }, name), ` at ${path}`, read_only && ", read-only"))],
  ];
  return facts(known.filter(([, value]) => value));
}

/** @param {Sandbox} sandbox */
function notices({ status, end_reason, end_detail, memory_lost, pause_reason }) {
  const ending = [h("strong", {}, `This sandbox has ended: ${words(end_reason ?? "")}.`), end_detail && h("pre", {}, end_detail)];
  return [
    end_reason && h("div", { class: `notice stack ${status === "failed" ? "bad" : ""}` }, ending),
    pause_reason === "storage_limit" && h("div", { class: "notice" }, "It was paused because it wrote to its disk while the account was over its storage limit. Nothing is lost: resume it to delete or fetch files."),
    memory_lost && h("div", { class: "notice" }, "Its memory could not be restored on this host, so its disk was booted cold."),
  ];
}

/**
 * A tab is made when first shown. Only the terminal is kept while hidden, so that its screen stays whole.
 * @param {Sandbox} sandbox @param {string} first @param {AbortSignal} signal
 */
function tabs(sandbox, first, signal) {
  // Local sandboxes are the ones whose ids are UUIDs.
  const offered = TABS.filter(([name]) => name !== "servers" || !sandbox.id.includes("_"));
  const [panel, shell] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  let leaving = new AbortController();
  const buttons = offered.map(([name, title, tab, needsGuest]) => {
    const select = () => {
      leaving.abort();
      leaving = new AbortController();
      history.replaceState(null, "", route("sandboxes", sandbox.id, name));
      for (const each of buttons) each.ariaCurrent = each === element ? "page" : null;
      const isGone = needsGuest && hasEnded(sandbox);
      shell.hidden = isGone || tab !== terminal;
      if (isGone) fill(panel, empty("This sandbox has ended", "Its commands, connection log and snapshots are still here."));
      else if (shell.hidden) fill(panel, tab(sandbox, AbortSignal.any([signal, leaving.signal])));
      else fill(panel);
      if (shell.hidden) return;
      if (!shell.firstChild) fill(shell, tab(sandbox, signal));
      shell.querySelector("iframe")?.contentWindow?.focus();
    };
    const element = h("button", { type: "button", onclick: select }, title);
    return element;
  });
  buttons[Math.max(0, offered.findIndex(([name]) => name === first))].click();
  return [h("nav", { class: "tabs", "aria-label": "Sandbox" }, buttons), panel, shell];
}

/** @param {Visit} visit */
export function sandbox({ path: [id], signal }) {
  const [title, tools, warnings, about, body] = [h("div"), h("div"), h("div", { class: "stack" }), h("div"), h("div")];
  const page = h("div", { class: "stack" }, h("header", { class: "heading" }, title, tools), warnings, about, body);
  /** @type {boolean | undefined} */
  let wasEnded;
  let drawn = new AbortController();

  /** @param {Sandbox} found */
  function draw(found) {
    const line = h("p", { class: "row" }, badge(found.status), found.name && h("span", { class: "mono muted" }, id), chips(found.labels));
    update(title, h("h1", { class: found.name ? "" : "mono" }, found.name ?? id), line);
    update(tools, actions(found));
    update(warnings, notices(found));
    update(about, summary(found));
    if (wasEnded !== hasEnded(found)) {
      wasEnded = hasEnded(found);
      drawn.abort();
      drawn = new AbortController();
      fill(body, tabs(found, location.hash.split("/")[3], AbortSignal.any([signal, drawn.signal])));
    }
    return page;
  }

  return [h("a", { class: "back", href: route("sandboxes") }, "← Sandboxes"), live(signal, () => get(url`/v1/sandboxes/${id}`, signal), draw, 1000)];
}
