// Forms in a modal dialog, which the browser makes keyboard-safe.

/** @import { Child } from "../types.js" */
import { fill, h } from "./dom.js";
import { describe, refresh, toast } from "./widgets.js";

/** @param {string} title @param {Child[]} body */
function open(title, ...body) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), body);
  dialog.addEventListener("close", () => {
    dialog.remove();
    // The browser gives the focus back to what opened the dialog, unless that is gone.
    if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {string} label @param {Record<string, unknown>} attributes */
export function field(label, attributes) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return attributes.type === "checkbox" ? h("label", { class: "check" }, input, label) : h("label", {}, label, input);
}

/** @param {string} label @param {string} name @param {[value: string | number, text: string][]} options */
export function choice(label, name, options) {
  return h("label", {}, label, h("select", { name }, options.map(([value, text]) => h("option", { value }, text))));
}

/**
 * A form that is busy while `submit` runs and shows its error, with nothing typed lost. An empty field is absent.
 * @param {Child} fields @param {Child} buttons @param {(values: Record<string, string | undefined>) => Promise<unknown>} submit
 */
export function form(fields, buttons, submit) {
  const problem = h("div", { role: "alert" });
  const element = h("form", { class: "stack" }, fields, problem, buttons);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    const values = [...new FormData(element)].map(([name, value]) => [name, String(value).trim() || undefined]);
    try {
      await submit(Object.fromEntries(values));
      fill(problem);
    } catch (error) {
      if (element.isConnected) fill(problem, h("div", { class: "notice bad" }, describe(error)));
      else toast(describe(error), "bad");
    }
    element.ariaBusy = null;
    refresh();
  });
  return element;
}

/**
 * A request cannot be taken back, so the dialog cannot be cancelled while its own is under way. One that `isSlow` can
 * be put aside, by a button that says so.
 * @param {string} title @param {Child} fields @param {string} verb @param {Parameters<typeof form>[2]} submit
 */
export function ask(title, fields, verb, submit, { look = "primary", isSlow = false } = {}) {
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div", { class: "row end" }, cancel, h("button", { class: look }, verb));
  /** @param {boolean} isBusy */
  function setBusy(isBusy) {
    cancel.disabled = isBusy && !isSlow;
    cancel.textContent = isBusy && isSlow ? "Continue in the background" : "Cancel";
    dialog.setAttribute("closedby", cancel.disabled ? "none" : "closerequest");
  }
  const dialog = open(title, form(fields, buttons, async (values) => {
    setBusy(true);
    await submit(values).finally(() => setBusy(false));
    dialog.close();
  }));
  // For browsers that do not know `closedby`.
  dialog.addEventListener("cancel", (event) => cancel.disabled && event.preventDefault());
  return dialog;
}

/** For what cannot be undone. @param {string} title @param {Child} warning @param {string} verb @param {() => Promise<unknown>} act */
export const confirm = (title, warning, verb, act) => ask(title, h("p", {}, warning), verb, act, { look: "danger solid" });

/** Resolves to the answer, for work that goes on after the dialog. @param {string} title @param {Child} warning @param {string} verb @returns {Promise<boolean>} */
export function agree(title, warning, verb) {
  let agreed = false;
  const dialog = confirm(title, warning, verb, async () => (agreed = true));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(agreed)));
}

/** @param {string} title @param {Child[]} body */
export function show(title, ...body) {
  const done = h("button", { class: "primary", onclick: () => dialog.close() }, "Done");
  const dialog = open(title, h("div", { class: "stack" }, body, h("div", { class: "row end" }, done)));
  return dialog;
}
