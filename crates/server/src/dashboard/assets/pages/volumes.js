// The account's volumes, and the sandboxes that mount them.

/** @import { Project, Sandbox, Visit, Volume } from "../types.js" */
import { all, get, post, remove, url } from "../lib/api.js";
import { ask, confirm, field, show } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { inProject, projectChoice } from "../lib/projects.js";
import { table } from "../lib/table.js";
import { button, empty, heading, named, sandboxLink } from "../lib/widgets.js";
import { open } from "./sandbox/actions.js";

/** @typedef {Volume & {project: string, users: Sandbox[]}} Row */

async function create() {
  ask("New volume", [
    field("Name", { name: "name", required: true }),
    field("Size in GiB, which cannot change later", { name: "size", type: "number", value: 1, min: 1, required: true }),
    projectChoice("Project", (await get("/v1/projects")).data),
  ], "Create", ({ size, ...rest }) => post("/v1/volumes", { ...rest, size_gib: Number(size) }));
}

/** @param {Row} volume */
async function erase({ id, name, project, users }) {
  if (users.length) return show(`${name} is in use`, h("p", {}, `It cannot be deleted while it is mounted by ${users.map(named).join(", ")}.`));
  const path = url`/v1/volumes/${id}`;
  const { used_bytes } = await get(path);
  const effect = `All its files${used_bytes === null ? "" : ` (${bytes(used_bytes)})`} are gone for good, and no snapshot that mounted it can be started.`;
  return confirm(`Delete ${name} of the project ${project}?`, effect, "Delete", () => remove(path));
}

/** @param {Visit} visit */
export function volumes({ signal }) {
  /** @type {Row[]} */
  let latest = [];

  /** A button outlasts changes to its row, so it looks for the volume's users when it is pressed. @param {Row} volume */
  const tools = (volume) => h("div", { class: "row" },
    button("New sandbox", async () => open(await post("/v1/sandboxes", { project_id: volume.project_id, volumes: [{ name: volume.id, path: `/mnt/${volume.name}` }] })), "small"),
    button("Delete", () => erase(latest.find(({ id }) => id === volume.id) ?? volume), "small danger"),
  );
  const rows = table((/** @type {Row} */ volume) => volume.id, [
    ["Volume", ({ id, name }) => [name, h("div", { class: "mono muted fine" }, id)]],
    ["Project", (volume) => volume.project],
    ["Mounted by", ({ users }) => users.map((sandbox) => h("div", {}, sandboxLink(sandbox)))],
    ["Size", (volume) => `${volume.size_gib} GiB`, "number"],
    ["Created", (volume) => moment(volume.created_at), "number"],
    ["", tools, "actions"],
  ], empty("No volumes", "Make one for files that should outlive a sandbox."));

  /** @param {[Volume[], Sandbox[], {data: Project[]}]} loaded */
  function draw([found, sandboxes, projects]) {
    /** @param {Volume} volume */
    const users = ({ name, project_id }) => sandboxes.filter((each) => each.project_id === project_id && each.volumes.some((mount) => mount.name === name));
    latest = found.map((volume) => ({ ...inProject(volume, projects.data), users: users(volume) }));
    return rows(latest);
  }

  return [
    heading("Volumes", "Storage that outlives sandboxes, and that many can mount at once.", button("New volume", create, "primary")),
    live(signal, () => Promise.all([all("/v1/volumes", signal), all("/v1/sandboxes", signal), get("/v1/projects", signal)]), draw, 5000),
  ];
}
