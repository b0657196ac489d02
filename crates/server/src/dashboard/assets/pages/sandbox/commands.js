// The commands that a sandbox ran, and the output of the open ones as it arrives.

/** @import { Execution, Sandbox } from "../../types.js" */
import { all, get, post, remove, url } from "../../lib/api.js";
import { form } from "../../lib/dialog.js";
import { h, update } from "../../lib/dom.js";
import { moment, span } from "../../lib/format.js";
import { live, nextTurn } from "../../lib/live.js";
import { badge, button, describe, empty } from "../../lib/widgets.js";
import { hasEnded } from "./actions.js";

const MAX_CHARACTERS = 1 << 20;
const POLL_MS = 500;
// eslint-disable-next-line no-control-regex -- colour codes, which mean nothing outside a terminal
const ESCAPES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** Polls, because a call that waits would wake a paused sandbox. @param {string} id @param {HTMLElement} output @param {AbortSignal} signal */
async function follow(id, output, signal) {
  const offsets = new Map([["stdout", 0], ["stderr", 0]]);
  let kept = 0;
  while (offsets.size && !signal.aborted) {
    for (const [stream, offset] of offsets) {
      const page = await get(url`/v1/executions/${id}/output?encoding=utf8&stream=${stream}&offset=${offset}`, signal);
      const text = (page.offset > offset ? `\n[${page.offset - offset} bytes are not kept]\n` : "") + page.data.replace(ESCAPES, "");
      const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 24;
      if (text) output.append(h("span", { class: stream }, text));
      for (kept += text.length; kept > MAX_CHARACTERS && output.children.length > 1; output.firstChild?.remove()) {
        kept -= output.firstChild?.textContent?.length ?? 0;
      }
      if (atEnd) output.scrollTop = output.scrollHeight;
      if (page.eof) offsets.delete(stream);
      else offsets.set(stream, page.next_offset);
    }
    if (offsets.size) await nextTurn(POLL_MS, signal);
  }
  if (!output.firstChild) output.append(h("span", { class: "muted" }, "No output."));
}

/** @param {Execution} execution */
function result({ status, exit_code }) {
  if (status !== "completed") return badge(status);
  return badge(exit_code === 0 ? "completed" : "failed", `exit ${exit_code}`);
}

/** @param {string} id @param {boolean} isOpen @param {AbortSignal} signal */
function entry(id, isOpen, signal) {
  const [line, output, foot] = [h("summary"), h("pre", { class: "output", tabindex: 0 }), h("div", { class: "row muted fine" })];
  const element = h("details", { class: "command" }, line, output, foot);
  element.addEventListener("toggle", () => follow(id, output, signal).catch((error) => output.append(`\n${describe(error)}`)), { once: true });
  element.open = isOpen;
  /** @param {Execution} execution */
  const draw = (execution) => {
    const { duration_ms: ms, status } = execution;
    const took = status === "running" ? "" : ` · ${ms < 1000 ? `${ms} ms` : span(ms / 1000)}`;
    update(line, h("code", {}, execution.command), h("span", { class: "muted fine" }, moment(execution.started_at) + took), result(execution));
    update(foot, execution.message, status === "running" && button("Stop", () => remove(url`/v1/executions/${id}`), "small danger"));
  };
  return { element, draw };
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function commands(sandbox, signal) {
  const path = url`/v1/sandboxes/${sandbox.id}`;
  const list = h("div", { class: "list" });
  /** @type {Map<string, ReturnType<typeof entry>>} */
  const entries = new Map();
  const none = hasEnded(sandbox) ? empty("It ran no commands") : empty("No commands yet", "What an agent runs here appears as it happens.");

  /** @param {Execution[]} executions newest first */
  function draw(executions) {
    for (const execution of executions.toReversed()) {
      const known = entries.get(execution.id) ?? entry(execution.id, execution === executions[0], signal);
      if (!entries.has(execution.id)) list.prepend(known.element);
      entries.set(execution.id, known);
      known.draw(execution);
    }
    const current = new Set(executions.map(({ id }) => id));
    for (const [id, { element }] of entries) if (!current.has(id) && entries.delete(id)) element.remove();
    return executions.length ? list : none;
  }

  const input = h("input", { name: "command", class: "mono", placeholder: "Run a command", "aria-label": "Command", required: true, autocomplete: "off" });
  const runner = form(h("div", { class: "row toolbar" }, input, h("button", {}, "Run")), null, async ({ command }) => {
    await post(`${path}/exec`, { command, background: true });
    input.value = "";
  });
  return [!hasEnded(sandbox) && runner, live(signal, () => all(`${path}/executions`, signal, 1), draw, 1500)];
}
