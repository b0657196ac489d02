// A command's output as a terminal would leave it, without colours: a progress bar redraws its line, and codes vanish.

import { fill, h } from "./dom.js";

const MAX_LINES = 5000;
/** Longer lines are held in parts, which bounds the cost of each redraw. */
const COLUMNS = 1000;
/* eslint-disable no-control-regex -- control codes are the subject */
/** A control sequence with its number and letter, a title or link, another escape, a control character, or text. */
const TOKENS = /\x1b\[(\d*)[0-?]*[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|([\0-\x08\n-\x1f\x7f])|([^\0-\x08\n-\x1f\x7f]{1,1000})/gu;
/** An escape whose rest is in the next piece. */
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]?)$/;
/* eslint-enable no-control-regex */

/** `styles` has a letter for each character: `e` for stderr. @typedef {{text: string, styles: string, end: string, element?: HTMLElement}} Line */

/** @param {string} old @param {number} column @param {string} fresh */
const overwrite = (old, column, fresh) => old.slice(0, column).padEnd(column) + fresh + old.slice(column + fresh.length);

export class Screen {
  /** @type {Line[]} */
  #lines = [{ text: "", styles: "", end: "" }];
  #row = 0;
  #column = 0;
  /** @type {Set<Line>} */
  #changed = new Set();
  /** @type {Record<string, string>} */
  #unfinished = {};
  #omitted = h("span", { class: "muted" });
  #element;

  /** @param {HTMLElement} element is emptied, and drawn into from now on. */
  constructor(element) {
    this.#element = fill(element, this.#omitted);
  }

  /** @param {string} stream @param {string} piece */
  write(stream, piece) {
    const text = (this.#unfinished[stream] ?? "") + piece;
    const rest = (this.#unfinished[stream] = UNFINISHED.exec(text)?.[0] ?? "");
    for (const [, number, letter, control, printable] of text.slice(0, text.length - rest.length).matchAll(TOKENS)) {
      if (printable) this.#print(printable, stream === "stderr" ? "e" : " ");
      else if (letter) this.#obey(letter, Number(number));
      else if (control === "\n") this.#nextLine("\n");
      else if (control === "\r") this.#column = 0;
      else if (control === "\b") this.#obey("D", 1);
    }
  }

  /** Brings the page up to date, and follows the end unless the person has scrolled away from it. */
  draw() {
    const element = this.#element;
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    this.#trim();
    for (const line of this.#lines.filter((each) => !each.element || this.#changed.has(each))) {
      const runs = [...line.styles.matchAll(/e+| +/g)].map(({ 0: run, index }) => {
        const text = line.text.slice(index, index + run.length);
        return run[0] === "e" ? h("span", { class: "stderr" }, text) : text;
      });
      fill((line.element ??= element.appendChild(h("span"))), runs, line.end);
    }
    this.#changed.clear();
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }

  #edit() {
    const line = this.#lines[this.#row];
    if (line.element) this.#changed.add(line);
    return line;
  }

  /** @param {string} text @param {string} style */
  #print(text, style) {
    if (this.#column >= COLUMNS) this.#nextLine("");
    const line = this.#edit();
    line.text = overwrite(line.text, this.#column, text);
    line.styles = overwrite(line.styles, this.#column, style.repeat(text.length));
    this.#column += text.length;
  }

  /** @param {string} end */
  #nextLine(end) {
    this.#edit().end = end;
    this.#column = 0;
    this.#lines[++this.#row] ??= { text: "", styles: "", end: "" };
    if (this.#lines.length > 2 * MAX_LINES) this.#trim();
  }

  /** Moves the cursor or erases. @param {string} letter @param {number} number */
  #obey(letter, number) {
    const steps = number || 1;
    if ("AF".includes(letter)) this.#row = Math.max(0, this.#row - steps);
    if ("BE".includes(letter)) this.#row = Math.min(this.#lines.length - 1, this.#row + steps);
    const column = { C: this.#column + steps, D: this.#column - steps, E: 0, F: 0, G: steps - 1 }[letter];
    if (column !== undefined) this.#column = Math.max(0, Math.min(COLUMNS, column));
    const erasesBelow = letter === "J" && number === 0;
    if (erasesBelow) for (const line of this.#lines.splice(this.#row + 1)) line.element?.remove();
    if (letter !== "K" && !erasesBelow) return;
    const line = this.#edit();
    const erase = (/** @type {string} */ old) => [old.slice(0, this.#column), overwrite(old, 0, " ".repeat(this.#column + 1))][number] ?? "";
    [line.text, line.styles] = [erase(line.text), erase(line.styles)];
  }

  #trim() {
    const excess = this.#lines.length - MAX_LINES;
    if (excess <= 0) return;
    for (const line of this.#lines.splice(0, excess)) line.element?.remove();
    this.#row = Math.max(0, this.#row - excess);
    fill(this.#omitted, `[Only the last ${MAX_LINES} lines are shown]\n`);
  }
}
