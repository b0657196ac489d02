// A table that changes only the cells that differ, so that live data does not disturb focus or selection.

/** @import { Child } from "../types.js" */
import { arrange, h, update } from "./dom.js";
import { button } from "./widgets.js";

/** @template T @typedef {[title: string, cell: (row: T) => Child, look?: string]} Column */

/**
 * Returns a function that shows rows, and gives the same element each time unless there are none.
 * @template T
 * @param {(row: T) => string} identify
 * @param {Column<T>[]} columns
 * @param {Child} whenEmpty
 * @param {number} step How many rows are drawn at first, and how many more at each request.
 * @returns {(rows: T[]) => Child}
 */
export function table(identify, columns, whenEmpty, step = 200) {
  const head = h("tr", {}, columns.map(([title, , look]) => h("th", { scope: "col", class: look }, title)));
  const [body, foot] = [h("tbody"), h("div", { class: "more" })];
  const element = h("div", { class: "table" }, h("table", {}, h("thead", {}, head), body), foot);
  /** @type {Map<string, HTMLTableRowElement>} */
  let lines = new Map();
  let most = step;
  /** @type {T[]} */
  let latest = [];
  const blankLine = () => h("tr", {}, columns.map(([title, , look]) => h("td", { class: look, "data-title": title })));

  function showMore() {
    most += step;
    draw(latest);
  }

  /** @param {T[]} rows */
  function draw(rows) {
    latest = rows;
    const shown = rows.slice(0, most).map((row) => ({ row, line: lines.get(identify(row)) ?? blankLine() }));
    lines = new Map(shown.map(({ row, line }) => [identify(row), line]));
    arrange(body, [...lines.values()]);
    for (const { row, line } of shown) columns.forEach(([, cell], index) => update(line.cells[index], cell(row)));
    update(foot, rows.length > most && [`${most} of ${rows.length}`, button("Show more", showMore, "small")]);
    return rows.length ? element : whenEmpty;
  }
  return draw;
}
