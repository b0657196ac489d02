// What can be done to a sandbox, from the list and from its own page.

/** @import { Image, OwnAccount, Sandbox } from "../../types.js" */
import { get, post, remove, url } from "../../lib/api.js";
import { ask, choice, confirm, field } from "../../lib/dialog.js";
import { h, route } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { button, named, toast } from "../../lib/widgets.js";

/** @param {Sandbox} sandbox */
export const hasEnded = ({ status }) => ["deleting", "deleted", "failed"].includes(status);

/** @param {Sandbox} sandbox */
export const open = ({ id }) => (location.hash = route("sandboxes", id));

/** @param {string} label @param {string} name */
export const minutes = (label, name, max = 43200) => field(label, { name, type: "number", value: Math.min(15, max), min: 1, max, required: true });

/** @param {string} text `key=value, key=value` */
function parseLabels(text) {
  const pairs = text.split(",").filter((pair) => pair.trim()).map((pair) => pair.split("="));
  return Object.fromEntries(pairs.map(([name, ...value]) => [name.trim(), value.join("=").trim()]));
}

/** @param {OwnAccount} account */
export async function create({ sizes, limits }) {
  const images = /** @type {Image[]} */ ((await get("/v1/images")).data);
  ask("New sandbox", [
    field("Name", { name: "name", placeholder: "Optional" }),
    field("Image", { name: "image", placeholder: "default, or any OCI reference", list: "images" }),
    h("datalist", { id: "images" }, images.map(({ name }) => h("option", { value: name }))),
    choice("Size", "size", sizes.map((size) => [size.name, `${size.name}: ${size.cpus} vCPU, ${size.memory_mib / 1024} GiB, $${size.usd_per_hour} an hour`])),
    minutes("Lifetime in minutes", "lifetime", Math.min(1440, Math.ceil((limits.max_lifetime_seconds ?? Infinity) / 60))),
    field("Labels", { name: "labels", placeholder: "run=42, team=evals" }),
  ], "Create", async ({ lifetime, labels = "", ...rest }) => {
    open(await post("/v1/sandboxes", { ...rest, timeout_minutes: Number(lifetime), labels: parseLabels(labels) }));
  });
}

/** @param {Sandbox} sandbox @param {string} path */
function fork(sandbox, path) {
  ask(`Fork ${named(sandbox)}`, [
    field("Copies", { name: "count", type: "number", value: 1, min: 1, max: 100, required: true }),
    minutes("Their lifetime in minutes", "lifetime"),
    field("Copy memory and running processes, not only the disk", { name: "memory", type: "checkbox", checked: true }),
  ], "Fork", async ({ count, lifetime, memory }) => {
    const { data } = await post(`${path}/fork`, { count: Number(count), ttl_seconds: 60 * Number(lifetime), memory: Boolean(memory) });
    toast(data.length === 1 ? `Forked as ${data[0].id}.` : `Made ${data.length} forks.`);
  });
}

/** @param {Sandbox} sandbox */
export function actions(sandbox, look = "") {
  if (hasEnded(sandbox)) return null;
  const path = url`/v1/sandboxes/${sandbox.id}`;
  const extend = () => ask(`Extend ${named(sandbox)}`, minutes("Minutes to add", "added"), "Extend", ({ added }) => post(`${path}/extend`, { additional_minutes: Number(added) }));
  const origin = `${sandbox.parent_id ? `It was forked from ${sandbox.parent_id}` : "It was created"} at ${moment(sandbox.created_at)}.`;
  const destroy = () => confirm(`Destroy ${named(sandbox)}?`, `${origin} Its processes, files and preview URLs are gone for good. Its forks and snapshots stay.`, "Destroy", () => remove(path));
  return h("div", { class: "row" },
    (sandbox.expires_at ?? sandbox.kept_until) && button("Extend", extend, look),
    sandbox.status === "paused" ? button("Resume", () => post(`${path}/resume`), look) : button("Pause", () => post(`${path}/pause`), look),
    button("Fork", () => fork(sandbox, path), look),
    button("Destroy", destroy, `${look} danger`),
  );
}
