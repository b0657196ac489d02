// A sandbox's files. Contents are shown only as text, and saved only as downloads.

/** @import { FileEntry, Sandbox } from "../../types.js" */
import { ApiError, get, remove, send, url } from "../../lib/api.js";
import { confirm, show } from "../../lib/dialog.js";
import { fill, h, update } from "../../lib/dom.js";
import { bytes, moment } from "../../lib/format.js";
import { live, reload } from "../../lib/live.js";
import { table } from "../../lib/table.js";
import { button, describe, empty, toast } from "../../lib/widgets.js";

/** @typedef {FileEntry & {path: string}} Entry */
const VIEW_BYTES = 256 << 10;

/** @param {string} source @param {string} name */
async function download(source, name) {
  // This type makes a browser save the blob even if its address is opened.
  const blob = new Blob([await (await send("GET", source)).blob()], { type: "application/octet-stream" });
  const address = URL.createObjectURL(blob);
  h("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function files(sandbox, signal) {
  const base = url`/v1/sandboxes/${sandbox.id}`;
  let directory = ".";
  const enter = (/** @type {string} */ path) => {
    directory = path;
    reload(browser);
  };
  const inside = (/** @type {string} */ name) => `${directory === "/" ? "" : directory}/${name}`;

  /** @param {Entry} entry */
  async function view({ name, path, type }) {
    if (type === "dir") return enter(path);
    try {
      const { content, next_offset } = await get(base + url`/files?path=${path}&limit=${VIEW_BYTES}`);
      show(name, h("pre", { class: "output", tabindex: 0 }, content), next_offset && h("p", { class: "muted" }, `Only the first ${bytes(VIEW_BYTES)} are shown.`)).classList.add("wide");
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 400)) throw error;
      // A link may lead to a directory.
      if (type === "symlink" && (await get(base + url`/files?list=true&path=${path}`).catch(() => null))) return enter(path);
      toast(`${name} is not a text file. Download it to see it.`);
    }
  }

  /** @param {Entry} entry */
  function tools({ name, path, type }) {
    const save = () => (type === "dir" ? download(base + url`/archive?path=${path}`, `${name}.tar.gz`) : download(base + url`/files/raw?path=${path}`, name));
    const erase = () => confirm(`Delete ${name}?`, `${path} is removed for good.`, "Delete", () => remove(base + url`/files?recursive=true&path=${path}`).then(() => reload(browser)));
    return h("div", { class: "row" }, button("Download", save, "small"), button("Delete", erase, "small danger"));
  }

  const rows = table((/** @type {Entry} */ entry) => entry.path, [
    ["Name", (entry) => [button(entry.name + (entry.type === "dir" ? "/" : ""), () => view(entry), "link mono"), entry.target && h("span", { class: "muted mono" }, ` → ${entry.target}`)]],
    ["Size", (entry) => entry.type === "file" && bytes(entry.size_bytes), "number"],
    ["Modified", (entry) => moment(entry.modified_at), "number"],
    ["", tools, "actions"],
  ], empty("This directory is empty", "Upload a file, or let the agent make one."));

  const crumbs = h("nav", { class: "crumbs", "aria-label": "Directory" });
  async function load() {
    const asked = directory;
    try {
      const listing = await get(base + url`/files?list=true&path=${asked}`, signal);
      if (asked === directory) directory = listing.path.replace(/(.)\/\.?$/, "$1");
      return listing;
    } finally {
      const parts = directory.split("/").filter(Boolean);
      update(crumbs, button("/", () => enter("/"), "link mono"), parts.map((part, index) => button(`${part}/`, () => enter(`/${parts.slice(0, index + 1).join("/")}`), "link mono")));
    }
  }

  const note = h("p", { class: "muted" });
  /** @param {{path: string, entries: FileEntry[], truncated: boolean}} listing */
  function draw({ path, entries, truncated }) {
    fill(note, truncated && `Only the first ${entries.length} entries are listed.`);
    const sorted = entries.toSorted((a, b) => Number(b.type === "dir") - Number(a.type === "dir") || a.name.localeCompare(b.name));
    return rows(sorted.map((entry) => ({ ...entry, path: `${path.replace(/\/\.?$/, "")}/${entry.name}` })));
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", async () => {
    for (const [file, path] of [...(picker.files ?? [])].map((each) => /** @type {const} */ ([each, inside(each.name)]))) {
      fill(note, `Uploading ${file.name} (${bytes(file.size)})…`);
      await send("PUT", base + url`/files/raw?path=${path}`, { body: file }).then(() => toast(`Uploaded ${file.name}.`), (error) => toast(describe(error), "bad"));
    }
    picker.value = "";
    reload(browser);
  });
  // Never on a timer: each listing would wake a paused sandbox and keep it from pausing.
  const browser = live(signal, load, draw, Infinity);
  return [h("div", { class: "row toolbar" }, crumbs, button("Refresh", () => reload(browser)), button("Upload", () => picker.click()), picker), browser, note];
}
