// The named snapshots taken of a sandbox.

/** @import { Sandbox, Snapshot } from "../../types.js" */
import { all, post, remove, url } from "../../lib/api.js";
import { confirm, form } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { bytes, moment } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { table } from "../../lib/table.js";
import { button, empty, named } from "../../lib/widgets.js";
import { hasEnded, open } from "./actions.js";

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function snapshots(sandbox, signal) {
  const path = url`/v1/sandboxes/${sandbox.id}`;

  /** @param {Snapshot} snapshot */
  function tools({ id, name }) {
    const rollBack = () => confirm(`Roll back to ${named({ id, name })}?`, "Everything that the sandbox did since then is lost.", "Roll back", () => post(`${path}/restore`, { snapshot_id: id }));
    const erase = () => confirm(`Delete ${named({ id, name })}?`, "Sandboxes started from it are not affected.", "Delete", () => remove(url`/v1/snapshots/${id}`));
    return h("div", { class: "row" },
      !hasEnded(sandbox) && button("Roll back", rollBack, "small"),
      button("New sandbox", async () => open(await post("/v1/sandboxes", { snapshot_id: id })), "small"),
      button("Delete", erase, "small danger"),
    );
  }

  const rows = table((/** @type {Snapshot} */ snapshot) => snapshot.id, [
    ["Snapshot", ({ id, name }) => [name, h("div", { class: "mono muted fine" }, id)]],
    ["Size", (snapshot) => bytes(snapshot.size_bytes), "number"],
    ["Taken", (snapshot) => moment(snapshot.created_at), "number"],
    ["", tools, "actions"],
  ], empty("No snapshots", "A snapshot keeps memory, processes and disk, to roll back to or to start others from."));
  const name = h("input", { name: "name", placeholder: "Name (optional)", "aria-label": "Snapshot name", autocomplete: "off" });
  return [
    !hasEnded(sandbox) && form(h("div", { class: "row toolbar" }, name, h("button", {}, "Take a snapshot")), null, (values) => post(`${path}/snapshots`, values)),
    live(signal, () => all(url`/v1/snapshots?sandbox_id=${sandbox.id}`, signal), rows),
  ];
}
