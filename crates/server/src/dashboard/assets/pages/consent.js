// Asks whether an app that signs in by OAuth may use the account, and for which project.

/** @import { OwnAccount, Project } from "../types.js" */
import { get, post, setKey, url } from "../lib/api.js";
import { choice, form } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { button, door } from "../lib/widgets.js";

/** Another site could bring this window to the front between the two halves of a double click. */
const ARM_MS = 600;

export const isConsentPage = () => location.pathname === "/oauth/authorize";

/** @param {AbortSignal} signal */
function allowButton(signal) {
  const allow = h("button", { class: "primary" }, "Allow");
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  const arm = () => {
    allow.disabled = true;
    clearTimeout(timer);
    timer = setTimeout(() => (allow.disabled = false), ARM_MS);
  };
  addEventListener("focus", arm, { signal });
  arm();
  return allow;
}

/** @param {OwnAccount} account @param {AbortSignal} signal */
export function consent({ name, current_key }, signal) {
  const query = location.search.slice(1);
  const load = () => Promise.all([get(url`/v1/oauth/consent?query=${query}`, signal), get("/v1/projects", signal)]);

  /** @param {[{client_name: string, redirect_host: string, is_loopback: boolean, deny_url: string}, {data: Project[]}]} loaded */
  function draw([{ client_name, redirect_host, is_loopback, deny_url }, { data }]) {
    const projects = data.toSorted((a, b) => Number(b.default) - Number(a.default));
    const holder = is_loopback ? ["a program on this computer (", h("strong", {}, redirect_host), ")"] : h("strong", {}, redirect_host);
    const fields = [
      h("h2", {}, "Let ", h("bdi", {}, client_name), " use your sandboxes?"),
      h("p", { class: "notice stack" }, h("span", {}, "Access goes to ", holder, ". The app chose its own name, so allow it only if you have just started this sign-in there.")),
      choice(`Project of the account ${name}`, "project_id", projects.map((project) => [project.id, project.name])),
      h("p", {}, "It can create, use and destroy this project's sandboxes, read their files and spend the account's credit. It cannot reach other projects, make keys or act as an admin."),
      h("p", { class: "muted" }, current_key.expires_at ? `Its access ends with your key, at ${moment(current_key.expires_at)}, or when you revoke it under Keys.` : "Its access lasts until you revoke it under Keys."),
    ];
    const buttons = h("div", { class: "row end" }, button("Use another key", () => setKey(null)), button("Deny", () => location.replace(deny_url)), allowButton(signal));
    return form(fields, buttons, async ({ project_id }) => location.replace((await post("/v1/oauth/consent", { query, project_id })).redirect_url));
  }

  document.title = "Connect an app · Sandlot";
  return door(live(signal, load, draw, Infinity));
}
