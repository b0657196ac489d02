// A view that loads its data, shows that it is loading or why it failed, and keeps itself fresh.

/** @import { Child } from "../types.js" */
import { MAX_PAGES, isRefusal } from "./api.js";
import { h, place, update } from "./dom.js";
import { button, describe } from "./widgets.js";

/**
 * Resolves after the time, or sooner at a refresh, a `reload` event on `view`, or an abort. It waits
 * on while the tab is hidden. With no time it ignores refreshes too: such a load may wake a sandbox.
 * @param {number} milliseconds @param {AbortSignal} signal @param {EventTarget} [view]
 */
export function nextTurn(milliseconds, signal, view) {
  return new Promise((resolve) => {
    const waiting = new AbortController();
    const done = () => {
      clearInterval(timer);
      waiting.abort();
      resolve(undefined);
    };
    const timer = Number.isFinite(milliseconds) ? setInterval(() => document.hidden || done(), milliseconds) : undefined;
    if (timer) addEventListener("sandlot:refresh", done, { signal: waiting.signal });
    view?.addEventListener("reload", done, { signal: waiting.signal });
    signal.addEventListener("abort", done, { signal: waiting.signal });
  });
}

/** @param {Element} view what `live` returned */
export const reload = (view) => view.dispatchEvent(new Event("reload"));

/**
 * `show` returns what to display; returning the element that is there already keeps it. While the server
 * is away the last good view stays, under the error. A refusal is shown alone.
 * @template T
 * @param {AbortSignal} signal @param {() => Promise<T>} load @param {(data: T) => Child} show
 */
export function live(signal, load, show, everyMs = 3000) {
  const problem = h("div");
  const view = h("div", { class: "stack" }, h("div", { class: "loading", role: "progressbar", "aria-label": "Loading" }));
  const element = h("div", {}, problem, view);
  (async () => {
    while (!signal.aborted) {
      // Begun first, so that a refresh asked for during the load is not missed.
      const turn = nextTurn(everyMs, signal, element);
      try {
        place(view, show(await load()));
        update(problem);
      } catch (error) {
        if (isRefusal(error) || view.querySelector(":scope > .loading")) update(view);
        update(problem, h("div", { class: "notice bad", role: "alert" }, describe(error), button("Retry", () => reload(element), "small")));
      }
      await turn;
    }
  })();
  return element;
}

/**
 * A live view of the newest part of a long list, with a button for more. `load` is told how many pages to get.
 * @template T
 * @param {AbortSignal} signal @param {(pages: number) => Promise<{data: T[], has_more: boolean}>} load @param {(data: T[]) => Child} show @param {number} everyMs
 */
export function paged(signal, load, show, everyMs) {
  const [body, foot] = [h("div"), h("div", { class: "row muted" })];
  const view = h("div", { class: "stack" }, body, foot);
  let pages = 1;
  return live(signal, () => load(pages), ({ data, has_more }) => {
    place(body, show(data));
    update(foot, has_more && (pages < MAX_PAGES ? button("Show older", () => pages++, "small") : "The API has the older ones."));
    return view;
  }, everyMs);
}
