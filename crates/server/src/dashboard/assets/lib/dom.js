// The only way that markup is made. Strings become text nodes, so nothing from a guest is ever parsed.

/** @import { Child } from "../types.js" */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, unknown>} attributes `on…` are listeners; `false` and `undefined` are left out.
 * @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, children);
}

/** @param {Child} child @returns {(Node | string)[]} */
function flatten(child) {
  return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...flatten(children));
  return element;
}

/** @template {keyof HTMLElementTagNameMap} K @param {K} tag @param {Record<string, unknown>} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Record<string, unknown>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Like `fill`, but leaves equal contents alone, with their focus and selection. @param {Element} element @param {Child[]} children */
export function update(element, ...children) {
  const fresh = fill(/** @type {Element} */ (element.cloneNode()), children);
  if (!fresh.isEqualNode(element)) element.replaceChildren(...fresh.childNodes);
}

/** The address of a page of the dashboard. @param {string[]} parts */
export function route(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}
