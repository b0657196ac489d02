// The ports that a sandbox publishes.

/** @import { Preview, Sandbox } from "../../types.js" */
import { get, post, remove, url } from "../../lib/api.js";
import { confirm, field, form, show } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { table } from "../../lib/table.js";
import { badge, button, empty, snippet } from "../../lib/widgets.js";

/** @param {string} href */
const outward = (href, text = href) => h("a", { href, target: "_blank", rel: "noopener noreferrer", class: "mono" }, text);

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function previews(sandbox, signal) {
  const path = url`/v1/sandboxes/${sandbox.id}/ports`;

  /** @param {number} port */
  async function share(port) {
    const link = await post(`${path}/${port}/links`);
    show(`A link to port ${port}`, h("p", {}, `It works until ${moment(link.expires_at)}. `, outward(link.url, "Open it")), snippet(link.url));
  }

  /** @param {number} port */
  const close = (port) => confirm(`Close port ${port}?`, "Its URL and every link to it stop working, and exposing the port again gives another URL. The server in the sandbox keeps running.", "Close", () => remove(`${path}/${port}`));

  const rows = table((/** @type {Preview} */ preview) => String(preview.port), [
    ["Port", ({ port }) => String(port)],
    ["URL", (preview) => outward(preview.url)],
    ["Access", (preview) => badge("", preview.private ? "private" : "anyone with the URL")],
    ["", ({ port, private: isPrivate }) => h("div", { class: "row" }, isPrivate && button("Get a link", () => share(port), "small"), button("Close", () => close(port), "small danger")), "actions"],
  ], empty("No port is published", "Start a server in the sandbox, then expose its port to get a URL."));
  const port = h("input", { name: "port", type: "number", min: 1, max: 65535, required: true, placeholder: "Port", "aria-label": "Port" });
  const fields = h("div", { class: "row toolbar" }, port, field("Private", { name: "hidden", type: "checkbox" }), h("button", {}, "Expose"));
  return [
    // Unticked says nothing, so that exposing a private port again does not make it public.
    form(fields, null, ({ hidden }) => post(path, { port: port.valueAsNumber, private: hidden ? true : undefined })),
    live(signal, () => get(path, signal), ({ data }) => rows(data)),
  ];
}
