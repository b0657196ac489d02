// The images that the account can start sandboxes from.

/** @import { Image, Visit } from "../types.js" */
import { get, post, remove, url } from "../lib/api.js";
import { ask, confirm, field, show } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { badge, button, empty, heading, toast } from "../lib/widgets.js";
import { open } from "./sandbox/actions.js";

function pull() {
  const fields = [field("Reference", { name: "name", required: true, placeholder: "python:3.13-slim" }), h("p", { class: "muted" }, "A large image takes a while.")];
  ask("Pull an image", fields, "Pull", async (values) => toast(`Pulled ${(await post("/v1/images/pull", values)).name}.`), { isSlow: true });
}

/** @param {string} name */
async function erase(name) {
  const path = url`/v1/images/${name}`;
  const { deletes_image, needed_by } = await get(`${path}/removal`);
  if (needed_by) return show(`${name} is in use`, h("p", {}, `It cannot be removed while ${needed_by} needs it.`));
  const effect = deletes_image ? "Nothing uses the image, and it is deleted for good." : "Only this name goes. The image stays, under its other names.";
  return confirm(`Remove ${name}?`, effect, "Remove", () => remove(path));
}

/** @param {Visit} visit */
export function images({ account, signal }) {
  // Images belong to the whole account, so a key for one project can only use them.
  const mayChange = !account.current_key.project_id;
  /** @param {Image} image */
  const tools = ({ name, source }) => h("div", { class: "row" },
    button("New sandbox", async () => open(await post("/v1/sandboxes", { image: name })), "small"),
    mayChange && source !== "built_in" && button("Remove", () => erase(name), "small danger"),
  );
  const rows = table((/** @type {Image} */ image) => image.name, [
    ["Image", (image) => h("span", { class: "mono" }, image.name)],
    ["Source", (image) => badge(image.source)],
    ["User", (image) => image.user],
    ["Size", (image) => bytes(image.bytes), "number"],
    ["Added", (image) => moment(image.created_at), "number"],
    ["", tools, "actions"],
  ], empty("No images"));
  return [
    heading("Images", ["Pull one here, or use ", h("code", {}, "sandlot image build"), " and ", h("code", {}, "import"), "."], mayChange && button("Pull an image", pull, "primary")),
    live(signal, () => get("/v1/images", signal), ({ data }) => rows(data), 5000),
  ];
}
