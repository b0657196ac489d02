// A sandbox's files. Contents are shown only as text, and saved only as downloads.

/** @import { FileEntry, Sandbox } from "../../types.js" */
import { ApiError, get, remove, send, url } from "../../lib/api.js";
import { confirm, show } from "../../lib/dialog.js";
import { fill, focus, h, place, update } from "../../lib/dom.js";
import { bytes, moment } from "../../lib/format.js";
import { live, reload } from "../../lib/live.js";
import { table } from "../../lib/table.js";
import { button, empty, toast } from "../../lib/widgets.js";
import { uploadFile } from "./uploads.js";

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
  const [crumbs, uploads, holder] = [h("nav", { class: "crumbs", "aria-label": "Directory" }), h("div", { class: "stack" }), h("div")];
  let directory = ".";
  let leaving = new AbortController();
  /** @type {HTMLElement} */
  let browser;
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

  /** @type {import("../../lib/table.js").Column<Entry>[]} */
  const columns = [
    ["Name", (entry) => [button(entry.name + (entry.type === "dir" ? "/" : ""), () => view(entry), "link mono"), entry.target && h("span", { class: "muted mono" }, ` → ${entry.target}`)]],
    ["Size", (entry) => entry.type === "file" && bytes(entry.size_bytes), "number"],
    ["Modified", (entry) => moment(entry.modified_at), "number"],
    ["", tools, "actions"],
  ];

  /** @param {string} path */
  function setDirectory(path) {
    directory = path.replace(/(.)\/\.?$/, "$1");
    const parts = directory.split("/").filter((part) => part && part !== ".");
    update(crumbs, button("/", () => enter("/"), "link mono"), parts.map((part, index) => button(`${part}/`, () => enter(`/${parts.slice(0, index + 1).join("/")}`), "link mono")));
  }

  /** Each directory gets a view of its own, so that none ever shows another's files. @param {string} path */
  function enter(path) {
    leaving.abort();
    leaving = new AbortController();
    const visit = AbortSignal.any([signal, leaving.signal]);
    const rows = table((/** @type {Entry} */ entry) => entry.path, columns, empty("This directory is empty", "Upload a file, or let the agent make one."));
    const [list, note] = [h("div"), h("p", { class: "muted" })];
    const page = h("div", { class: "stack" }, list, note);

    /** @param {{path: string, entries: FileEntry[], truncated: boolean}} listing */
    function draw({ path, entries, truncated }) {
      setDirectory(path);
      fill(note, truncated && `Only the first ${entries.length} entries are listed.`);
      const sorted = entries.toSorted((a, b) => Number(b.type === "dir") - Number(a.type === "dir") || a.name.localeCompare(b.name));
      place(list, rows(sorted.map((entry) => ({ ...entry, path: inside(entry.name) }))));
      return page;
    }

    setDirectory(path);
    if (holder.contains(document.activeElement)) focus(holder);
    // Never on a timer: each listing would wake a paused sandbox and keep it from pausing.
    browser = live(visit, () => get(base + url`/files?list=true&path=${path}`, visit), draw, Infinity);
    fill(holder, browser);
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", async () => {
    const chosen = [...(picker.files ?? [])].map((file) => ({ file, path: inside(file.name) }));
    picker.value = "";
    for (const { file, path } of chosen) {
      await uploadFile(base, file, path, uploads);
      reload(browser);
    }
  });
  enter(directory);
  return [h("div", { class: "row toolbar" }, crumbs, button("Refresh", () => reload(browser)), button("Upload", () => picker.click()), picker), uploads, holder];
}
