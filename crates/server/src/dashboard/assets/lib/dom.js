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

/** Moves the keyboard's focus to any element, without scrolling. @param {Element} element */
export function focus(element) {
  if (!(element instanceof HTMLElement)) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Like `fill`, but leaves equal contents alone, and passes the focus from a replaced control to its successor. @param {Element} element @param {Child[]} children */
export function update(element, ...children) {
  const fresh = fill(/** @type {Element} */ (element.cloneNode()), children);
  if (fresh.isEqualNode(element)) return;
  const focused = /** @type {Element} */ (document.activeElement);
  const hadFocus = element.contains(focused);
  const [before, after] = [element, fresh].map((parent) => (hadFocus ? [...parent.querySelectorAll("a, button")] : []));
  element.replaceChildren(...fresh.childNodes);
  if (!hadFocus) return;
  const successor = before.length === after.length ? after[before.indexOf(focused)] : after.find(({ textContent }) => textContent === focused.textContent);
  focus(successor ?? element);
}

/** Like `update`, for a child that may be the very element that is there already. @param {Element} element @param {Child} child */
export function place(element, child) {
  if (child !== element.firstChild) update(element, child);
}

let hasMovedSinceClick = false;
addEventListener("pointermove", () => (hasMovedSinceClick = true));
addEventListener("click", () => (hasMovedSinceClick = false), { capture: true });

/** The button in `parent` that the pointer rests on and has not pressed yet. @param {Element | null} parent */
export const aimedAt = (parent) => (hasMovedSinceClick && parent?.querySelector("button:hover")) || null;

/**
 * Makes `rows` the children of `parent`, moving as few as it can. While the pointer is on a button of a row, no row
 * moves or goes and new ones are added last, so that the click meets the row that was meant.
 * @param {Element} parent @param {Element[]} rows
 */
export function arrange(parent, rows) {
  if (aimedAt(parent)) return parent.append(...rows.filter((row) => row.parentNode !== parent));
  const focused = /** @type {Element} */ (document.activeElement);
  const [hadFocus, wanted] = [parent.contains(focused), new Set(rows)];
  for (const row of [...parent.children]) if (!wanted.has(row)) row.remove();
  rows.forEach((row, index) => parent.children[index] === row || parent.insertBefore(row, parent.children[index] ?? null));
  if (hadFocus && document.activeElement !== focused) focus(focused.isConnected ? focused : parent);
}

/** The address of a page of the dashboard. @param {string[]} parts */
export function route(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}
