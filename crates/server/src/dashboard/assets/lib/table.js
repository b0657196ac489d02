// A table that changes only the cells that differ, so that live data does not disturb focus or selection.

/** @import { Child } from "../types.js" */
import { h, update } from "./dom.js";
import { button } from "./widgets.js";

const STEP = 200;

/**
 * Returns a function that shows rows, and gives the same element each time unless there are none.
 * @template T
 * @param {(row: T) => string} identify
 * @param {[title: string, cell: (row: T) => Child, look?: string][]} columns
 * @param {Child} whenEmpty
 * @returns {(rows: T[]) => Child}
 */
export function table(identify, columns, whenEmpty) {
  const head = h("tr", {}, columns.map(([title, , look]) => h("th", { scope: "col", class: look }, title)));
  const [body, foot] = [h("tbody"), h("div", { class: "more" })];
  const element = h("div", { class: "table" }, h("table", {}, h("thead", {}, head), body), foot);
  /** @type {Map<string, HTMLTableRowElement>} */
  let lines = new Map();
  let most = STEP;
  return (rows) => {
    const before = lines;
    lines = new Map();
    for (const row of rows.slice(0, most)) {
      const line = before.get(identify(row)) ?? h("tr", {}, columns.map(([title, , look]) => h("td", { class: look, "data-title": title })));
      columns.forEach(([, cell], index) => update(line.cells[index], cell(row)));
      lines.set(identify(row), line);
    }
    for (const [id, line] of before) if (!lines.has(id)) line.remove();
    [...lines.values()].forEach((line, index) => body.children[index] === line || body.insertBefore(line, body.children[index] ?? null));
    update(foot, rows.length > most && [`${most} of ${rows.length}`, button("Show more", () => (most += STEP), "small")]);
    return rows.length ? element : whenEmpty;
  };
}
