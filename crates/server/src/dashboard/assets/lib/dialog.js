// Forms in a modal dialog, which the browser makes keyboard-safe.

/** @import { Child } from "../types.js" */
import { fill, h } from "./dom.js";
import { describe, refresh } from "./widgets.js";

/** @param {string} title @param {Child[]} body */
function open(title, ...body) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", {}, title), body);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {string} label @param {Record<string, unknown>} attributes */
export function field(label, attributes) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...attributes });
  return attributes.type === "checkbox" ? h("label", { class: "check" }, input, label) : h("label", {}, label, input);
}

/** @param {string} label @param {string} name @param {[value: string, text: string][]} options */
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
      fill(problem, h("div", { class: "notice bad" }, describe(error)));
    }
    element.ariaBusy = null;
    refresh();
  });
  return element;
}

/** @param {string} title @param {Child} fields @param {string} verb @param {Parameters<typeof form>[2]} submit */
export function ask(title, fields, verb, submit, look = "primary") {
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div", { class: "row end" }, cancel, h("button", { class: look }, verb));
  const dialog = open(title, form(fields, buttons, (values) => submit(values).then(() => dialog.close())));
}

/** For what cannot be undone. @param {string} title @param {string} warning @param {string} verb @param {() => Promise<unknown>} act */
export const confirm = (title, warning, verb, act) => ask(title, h("p", {}, warning), verb, act, "danger solid");

/** @param {string} title @param {Child[]} body */
export function show(title, ...body) {
  const done = h("button", { class: "primary", onclick: () => dialog.close() }, "Done");
  const dialog = open(title, h("div", { class: "stack" }, body, h("div", { class: "row end" }, done)));
  return dialog;
}
