// The images that the account can start sandboxes from.

/** @import { Image, Visit } from "../types.js" */
import { get, post, remove, url } from "../lib/api.js";
import { ask, confirm, field } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { bytes, moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { table } from "../lib/table.js";
import { badge, button, empty, heading } from "../lib/widgets.js";
import { open } from "./sandbox/actions.js";

function pull() {
  const note = h("p", { class: "muted" }, "A large image takes a while, and its pull goes on if you close this.");
  ask("Pull an image", [field("Reference", { name: "name", required: true, placeholder: "python:3.13-slim" }), note], "Pull", (values) => post("/v1/images/pull", values));
}

/** @param {Image} image */
function tools({ name, source }) {
  const erase = () => confirm(`Remove ${name}?`, "Sandboxes and snapshots that use it are not affected.", "Remove", () => remove(url`/v1/images/${name}`));
  return h("div", { class: "row" },
    button("New sandbox", async () => open(await post("/v1/sandboxes", { image: name })), "small"),
    source !== "built_in" && button("Remove", erase, "small danger"),
  );
}

/** @param {Visit} visit */
export function images({ signal }) {
  const rows = table((/** @type {Image} */ image) => image.name, [
    ["Image", (image) => h("span", { class: "mono" }, image.name)],
    ["Source", (image) => badge(image.source)],
    ["User", (image) => image.user],
    ["Size", (image) => bytes(image.bytes), "number"],
    ["Added", (image) => moment(image.created_at), "number"],
    ["", tools, "actions"],
  ], empty("No images"));
  return [
    heading("Images", ["Pull one here, or use ", h("code", {}, "sandlot image build"), " and ", h("code", {}, "import"), "."], button("Pull an image", pull, "primary")),
    live(signal, () => get("/v1/images", signal), ({ data }) => rows(data), 5000),
  ];
}
