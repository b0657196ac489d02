// Small pieces that every page uses.

/** @import { Child } from "../types.js" */
import { h, route } from "./dom.js";
import { words } from "./format.js";

const TOAST_MS = 6000;
const MAX_TOASTS = 4;
/** @type {Record<string, string>} */
const TONES = {
  running: "good", completed: "good", allowed: "good", paused: "warn", provisioning: "warn", deleting: "warn",
  timeout: "warn", cut: "warn", failed: "bad", refused: "bad",
};

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/** An error stays until it is dismissed, since it may come long after its cause. @param {string} text */
export function toast(text, tone = "") {
  const note = h("div", { class: `toast ${tone}` }, text);
  const toasts = /** @type {HTMLElement} */ (document.getElementById("toasts"));
  toasts.append(note);
  if (toasts.children.length > MAX_TOASTS) toasts.firstChild?.remove();
  if (tone === "bad") note.append(h("button", { class: "small", onclick: () => note.remove() }, "Dismiss"));
  else setTimeout(() => note.remove(), TOAST_MS);
}

/** For a question. Names need not be unique, so the id is always there. @param {{id: string, name: string | null}} thing */
export const named = ({ id, name }) => (name ? `${name} (${id})` : id);

/** @param {{id: string, name: string | null}} sandbox */
export const sandboxLink = ({ id, name }) => h("a", { href: route("sandboxes", id), title: name ?? id, class: name ? "" : "mono" }, name ?? id);

/** Asks every view that polls to load again now. */
export const refresh = () => dispatchEvent(new Event("sandlot:refresh"));

/** Is busy while its work runs, and shows the work's error. @param {string} label @param {() => unknown} work */
export function button(label, work, look = "") {
  const element = h("button", { type: "button", class: look }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      toast(describe(error), "bad");
    }
    element.ariaBusy = null;
    refresh();
  });
  return element;
}

/** @param {string} state */
export const badge = (state, text = words(state)) => h("span", { class: `badge ${TONES[state] ?? ""}` }, text);

/** @param {Record<string, string>} labels */
export const chips = (labels) => Object.entries(labels).map(([name, value]) => h("span", { class: "chip" }, `${name}=${value}`));

/** Text with a button that copies it. @param {string} text */
export function snippet(text) {
  const code = h("pre", {}, text);
  const copy = button("Copy", async () => {
    getSelection()?.selectAllChildren(code);
    // Browsers offer the clipboard only over HTTPS and on localhost.
    if (!navigator.clipboard) return toast("Selected: copy it with the keyboard.");
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  }, "small");
  return h("div", { class: "snippet" }, code, copy);
}

/** @param {Child} title @param {Child} subtitle @param {Child[]} actions */
export function heading(title, subtitle, ...actions) {
  const text = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, subtitle));
  return h("header", { class: "heading" }, text, h("div", { class: "row" }, actions));
}

/** @param {string} title @param {Child[]} body */
export const card = (title, ...body) => h("section", { class: "card" }, h("h2", {}, title), body);

/** A page of one card, with no menu. @param {Child[]} body */
export function door(...body) {
  const brand = h("h1", { class: "brand" }, h("img", { src: "/dashboard/icon.svg", alt: "" }), "Sandlot");
  return h("main", { class: "door" }, h("div", { class: "card stack" }, brand, body));
}

/** @param {string} title @param {Child[]} more */
export const empty = (title, ...more) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, more));

/** @param {[string, Child][]} figures */
export function facts(figures, look = "facts") {
  return h("dl", { class: look }, figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}
