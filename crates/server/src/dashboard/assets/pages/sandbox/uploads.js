// Uploads to a sandbox, each with its progress. None replaces a file unasked.

/** @import { ApiError } from "../../lib/api.js" */
import { get, isRefusal, upload, url } from "../../lib/api.js";
import { agree } from "../../lib/dialog.js";
import { h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { button, describe, toast } from "../../lib/widgets.js";

/** A file that cannot be read counts, since it may still be replaced. @param {string} base @param {string} path */
async function exists(base, path) {
  try {
    return Boolean(await get(base + url`/files?path=${path}&encoding=base64&limit=4`));
  } catch (error) {
    if (!isRefusal(error)) throw error;
    return /** @type {ApiError} */ (error).status !== 404;
  }
}

/** @param {string} base The sandbox's route. @param {File} file @param {string} path @param {HTMLElement} place Where to show progress. */
export async function uploadFile(base, file, path, place) {
  const [bar, stop] = [h("progress", { max: file.size || 1, value: 0, "aria-label": `Upload of ${file.name}` }), new AbortController()];
  const notice = h("div", { class: "notice" }, `Uploading ${file.name} (${bytes(file.size)})`, button("Cancel", () => stop.abort(), "small"), bar);
  try {
    if ((await exists(base, path)) && !(await agree(`Replace ${file.name}?`, `${path} exists already. What it holds now is lost.`, "Replace"))) return;
    place.append(notice);
    await upload(base + url`/files/raw?path=${path}`, file, (sent) => (bar.value = sent), stop.signal);
    toast(`Uploaded ${file.name}.`);
  } catch (error) {
    if (stop.signal.aborted) toast(`Stopped uploading ${file.name}.`);
    else toast(`${file.name} was not uploaded: ${describe(error)}`, "bad");
  } finally {
    notice.remove();
  }
}
