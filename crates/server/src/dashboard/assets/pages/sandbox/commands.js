// The commands that a sandbox ran, and the output of the open ones as it arrives.

/** @import { Execution, Sandbox } from "../../types.js" */
import { all, get, isRefusal, newest, post, remove, url } from "../../lib/api.js";
import { form } from "../../lib/dialog.js";
import { aimedAt, arrange, h, update } from "../../lib/dom.js";
import { moment, span } from "../../lib/format.js";
import { nextTurn, paged } from "../../lib/live.js";
import { Screen } from "../../lib/screen.js";
import { badge, button, describe, empty } from "../../lib/widgets.js";
import { hasEnded } from "./actions.js";

const POLL_MS = 500;

/**
 * Polls, because a call that waits would wake a paused sandbox.
 * @param {string} id @param {HTMLElement} output @param {HTMLElement} problem @param {AbortSignal} signal
 */
async function follow(id, output, problem, signal) {
  let screen = new Screen(output);
  let page = { stdout_offset: 0, stderr_offset: 0, eof: false };
  for (; !signal.aborted; await nextTurn(POLL_MS, signal)) {
    try {
      const next = await get(url`/v1/executions/${id}/transcript?stdout_offset=${page.stdout_offset}&stderr_offset=${page.stderr_offset}`, signal);
      // Output that grows would push a Stop further down from under the pointer.
      const aimed = aimedAt(output.closest(".list"));
      if (aimed && output.compareDocumentPosition(aimed) & Node.DOCUMENT_POSITION_FOLLOWING) continue;
      if (next.restarted) screen = new Screen(output);
      for (const { stream, data, skipped } of next.data) screen.write(stream, (skipped ? `\n[${skipped} bytes are not kept]\n` : "") + data);
      if (next.data.length) screen.draw();
      update(problem);
      page = next;
    } catch (error) {
      update(problem, !signal.aborted && describe(error));
      if (isRefusal(error)) return;
    }
    if (page.eof) return output.textContent || output.append(h("span", { class: "muted" }, "No output."));
  }
}

/** @param {Execution} execution */
function result({ status, exit_code }) {
  if (status !== "completed") return badge(status);
  return badge(exit_code === 0 ? "completed" : "failed", `exit ${exit_code}`);
}

/** @param {Execution} first @param {boolean} isOpen @param {AbortSignal} signal */
function entry({ id, command, status: firstStatus }, isOpen, signal) {
  const [time, state, tools] = [h("span", { class: "muted fine" }), h("span"), h("span")];
  const [output, problem, message] = [h("pre", { class: "output", tabindex: 0 }), h("p", { class: "muted fine" }), h("p", { class: "muted fine" })];
  // A click on Stop must not also fold the row.
  tools.addEventListener("click", (event) => event.preventDefault());
  const element = h("details", { class: "command" }, h("summary", {}, h("code", {}, command), time, state, tools), output, problem, message);
  /** @type {AbortController | undefined} */
  let following;
  const followAnew = () => {
    following?.abort();
    following = new AbortController();
    follow(id, output, problem, AbortSignal.any([signal, following.signal]));
  };
  element.addEventListener("toggle", followAnew, { once: true });
  element.open = isOpen;
  let wasRunning = firstStatus === "running";

  /** @param {Execution} execution */
  function draw(execution) {
    const [ms, isRunning] = [execution.duration_ms, execution.status === "running"];
    // A roll-back has brought a finished command back.
    if (isRunning && !wasRunning && following) followAnew();
    wasRunning = isRunning;
    update(time, moment(execution.started_at), !isRunning && ` · ${ms < 1000 ? `${ms} ms` : span(ms / 1000)}`);
    update(state, result(execution));
    update(tools, isRunning && button("Stop", () => remove(url`/v1/executions/${id}`), "small danger"));
    update(message, execution.message);
  }
  return { element, draw };
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function commands(sandbox, signal) {
  const path = url`/v1/sandboxes/${sandbox.id}`;
  const list = h("div", { class: "list" });
  /** @type {Map<string, ReturnType<typeof entry>>} */
  let entries = new Map();
  const none = hasEnded(sandbox) ? empty("It ran no commands") : empty("No commands yet", "What an agent runs here appears as it happens.");

  /** The newest commands, and after them every older one that still runs. @param {number} pages */
  async function load(pages) {
    const recent = await newest(`${path}/executions`, signal, pages);
    const older = recent.has_more ? await all(`${path}/executions?status=running`, signal) : [];
    return { ...recent, data: [...recent.data, ...older.filter(({ id }) => id < recent.data.at(-1).id)] };
  }

  /** @param {Execution[]} executions */
  function draw(executions) {
    const runningFirst = executions.toSorted((a, b) => Number(b.status === "running") - Number(a.status === "running"));
    entries = new Map(runningFirst.map((each) => [each.id, entries.get(each.id) ?? entry(each, each === executions[0], signal)]));
    arrange(list, [...entries.values()].map(({ element }) => element));
    for (const execution of executions) entries.get(execution.id)?.draw(execution);
    return executions.length ? list : none;
  }

  const input = h("input", { name: "command", class: "mono", placeholder: "Run a command", "aria-label": "Command", required: true, autocomplete: "off" });
  const runner = form(h("div", { class: "row toolbar" }, input, h("button", {}, "Run")), null, async ({ command }) => {
    await post(`${path}/exec`, { command, background: true });
    input.value = "";
  });
  return [!hasEnded(sandbox) && runner, paged(signal, load, draw, 1500)];
}
