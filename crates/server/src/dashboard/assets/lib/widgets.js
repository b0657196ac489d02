// Small pieces that every page uses.

/** @import { Child } from "../types.js" */
import { h } from "./dom.js";
import { words } from "./format.js";

const TOAST_MS = 6000;
/** @type {Record<string, string>} */
const TONES = {
  running: "good", completed: "good", allowed: "good", paused: "warn", provisioning: "warn", deleting: "warn",
  timeout: "warn", cut: "warn", failed: "bad", refused: "bad",
};

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text */
export function toast(text, tone = "") {
  const note = h("div", { class: `toast ${tone}` }, text);
  document.getElementById("toasts")?.append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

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

/** @param {string} title @param {Child[]} more */
export const empty = (title, ...more) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, more));

/** @param {[string, Child][]} figures */
export function facts(figures, look = "facts") {
  return h("dl", { class: look }, figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}
