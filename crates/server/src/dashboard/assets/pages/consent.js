// Asks whether an app that signs in by OAuth may use the account, and for which project.

/** @import { OwnAccount, Project } from "../types.js" */
import { get, post, setKey, url } from "../lib/api.js";
import { form } from "../lib/dialog.js";
import { fill, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { live } from "../lib/live.js";
import { projectChoice } from "../lib/projects.js";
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

  /** The page stays when the address opens a desktop app, and must not be answered twice. @param {string} address */
  function answer(address) {
    fill(view, h("p", {}, "Your answer is on its way to the app. Once that has it, you can close this page."));
    location.replace(address);
  }

  /** @param {[{client_name: string, redirect_host: string, is_local: boolean, deny_url: string}, {data: Project[]}]} loaded */
  function draw([{ client_name, redirect_host, is_local, deny_url }, projects]) {
    const holder = is_local ? ["a program on this computer (", h("strong", {}, redirect_host), ")"] : h("strong", {}, redirect_host);
    const fields = [
      h("h2", {}, "Let ", h("bdi", {}, client_name), " use your sandboxes?"),
      h("p", { class: "notice stack" }, h("span", {}, "Access goes to ", holder, ". The app chose its own name, so allow it only if you have just started this sign-in there.")),
      projectChoice(`Project of the account ${name}`, projects.data),
      h("p", {}, "It can create, use and destroy this project's sandboxes, read their files and spend the account's credit. It cannot reach other projects, make keys or act as an admin."),
      h("p", { class: "muted" }, current_key.expires_at ? `Its access ends with your key, at ${moment(current_key.expires_at)}, or when you revoke it under Keys.` : "Its access lasts until you revoke it under Keys."),
    ];
    const buttons = h("div", { class: "row end" }, button("Use another key", () => setKey(null)), button("Deny", () => answer(deny_url)), allowButton(signal));
    return form(fields, buttons, async ({ project_id }) => answer((await post("/v1/oauth/consent", { query, project_id })).redirect_url));
  }

  document.title = "Connect an app · Sandlot";
  const view = live(signal, load, draw, Infinity);
  return door(view);
}
