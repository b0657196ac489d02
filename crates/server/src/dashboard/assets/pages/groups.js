// Groups of sandboxes that reach each other by name.

/** @import { Group, Sandbox, Visit } from "../types.js" */
import { all, get, post, remove, url } from "../lib/api.js";
import { ask, confirm, field } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";
import { inProject } from "../lib/projects.js";
import { table } from "../lib/table.js";
import { badge, button, empty, heading, named, sandboxLink } from "../lib/widgets.js";
import { minutes } from "./sandbox/actions.js";

/** @typedef {Group & {project: string}} Row */

/** @param {Row} group */
function fork({ name, project_id }) {
  ask(`Fork the group ${name}`, [
    h("p", {}, "Every member is copied. Connections between members are reset, in this group too."),
    field("The new group's name", { name: "copy", required: true }),
    minutes("Its lifetime in minutes", "lifetime"),
  ], "Fork", ({ copy, lifetime }) => post(url`/v1/groups/${name}/fork?project_id=${project_id}`, { name: copy, ttl_seconds: 60 * Number(lifetime) }));
}

/** @param {Row} group */
async function destroy({ name, project, project_id }) {
  const path = url`/v1/groups/${name}?project_id=${project_id}`;
  const { sandboxes } = await get(path);
  const effect = `Every member is destroyed, with its processes and files: ${sandboxes.map(named).join(", ")}.`;
  confirm(`Destroy the group ${name} of the project ${project}?`, effect, "Destroy", () => remove(path));
}

/** @param {Sandbox} sandbox */
const member = (sandbox) => h("div", { class: "row" }, sandboxLink(sandbox), badge(sandbox.status), sandbox.hostnames.map((name) => h("span", { class: "chip", title: name }, name)));

/** @param {Visit} visit */
export function groups({ signal }) {
  const rows = table((/** @type {Row} */ group) => `${group.project_id} ${group.name}`, [
    ["Group", (group) => group.name],
    ["Project", (group) => group.project],
    ["Members", (group) => h("div", { class: "lines" }, group.sandboxes.map(member))],
    ["", (group) => h("div", { class: "row" }, button("Fork", () => fork(group), "small"), button("Destroy", () => destroy(group), "small danger")), "actions"],
  ], empty("No groups", "A sandbox joins one when it is made: ", h("code", {}, "sandlot create --group shop --hostname db")));
  const load = () => Promise.all([all("/v1/groups", signal), get("/v1/projects", signal)]);
  return [
    heading("Groups", "Sandboxes that reach each other's ports by name."),
    live(signal, load, ([found, projects]) => rows(found.map((group) => inProject(group, projects.data)))),
  ];
}
