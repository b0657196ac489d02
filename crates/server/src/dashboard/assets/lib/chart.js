// Charts in SVG. They stretch with the page, so their labels are HTML beside the drawing.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT] = [600, 160];

/** @param {string} summary @param {string[]} levels top first @param {string[]} ends @param {Element[]} marks */
function frame(summary, levels, ends, marks) {
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { x2: WIDTH, y1: y, y2: y }));
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": summary }, grid, marks);
  const scale = (/** @type {string} */ look, /** @type {string[]} */ texts) => h("div", { class: look }, texts.map((text) => h("span", {}, text)));
  return h("div", { class: "chart" }, scale("levels", levels), drawing, scale("ends", ends));
}

/** @param {number} top @param {(value: number) => string} format */
const levels = (top, format) => [top, top / 2, 0].map(format);

/**
 * The newest value is at the right edge of a window of `slots` values.
 * @param {string} name @param {number[]} values @param {{top: number, slots: number, since: string, format: (value: number) => string}} scale
 */
export function lineChart(name, values, { top, slots, since, format }) {
  const x = (/** @type {number} */ index) => (WIDTH * (slots - values.length + index)) / (slots - 1);
  const points = values.map((value, index) => `${x(index)},${HEIGHT * (1 - Math.min(1, value / top))}`).join(" ");
  const marks = [svg("polygon", { points: `${x(0)},${HEIGHT} ${points} ${WIDTH},${HEIGHT}` }), svg("polyline", { points })];
  return frame(`${name}: now ${format(values.at(-1) ?? 0)}`, levels(top, format), [since, "now"], marks);
}

/** @param {string} name @param {[label: string, value: number][]} bars @param {(value: number) => string} format */
export function barChart(name, bars, format) {
  const highest = Math.max(...bars.map(([, value]) => value)) || 1;
  const unit = 10 ** Math.floor(Math.log10(highest));
  const [top, width] = [Math.ceil(highest / unit / 2) * unit * 2, WIDTH / bars.length];
  const marks = bars.map(([label, value], index) => {
    const height = (HEIGHT * value) / top;
    const box = { x: (index + 0.15) * width, width: width * 0.7, y: HEIGHT - height, height };
    return svg("rect", box, svg("title", {}, `${label}: ${format(value)}`));
  });
  return frame(name, levels(top, format), [bars[0][0], bars[bars.length - 1][0]], marks);
}
