// CPU and memory, sampled while this tab is open; the server keeps no history.

/** @import { Sandbox } from "../../types.js" */
import { get, url } from "../../lib/api.js";
import { lineChart } from "../../lib/chart.js";
import { h } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { card, facts } from "../../lib/widgets.js";

const EVERY_MS = 1000;
const WINDOW = { slots: 61, since: "1 min ago" };

/** @typedef {{cpu_seconds: number, memory_bytes: number, disk_bytes: number, measured_at: string}} Sample */

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function metrics({ id, resources }, signal) {
  const memoryLimit = resources.memory_mib * 2 ** 20;
  const percent = (/** @type {number} */ share) => `${Math.round(share * 100)}%`;
  /** @type {Sample[]} */
  let samples = [];

  /** @param {Sample} now */
  function draw(now) {
    samples = [...samples.slice(-WINDOW.slots), now];
    const cpu = samples.slice(1).map((sample, index) => {
      const seconds = (Date.parse(sample.measured_at) - Date.parse(samples[index].measured_at)) / 1000;
      // The count starts again when the sandbox resumes.
      return Math.max(0, sample.cpu_seconds - samples[index].cpu_seconds) / (seconds || 1) / resources.cpus;
    });
    const memory = samples.slice(-WINDOW.slots).map((sample) => sample.memory_bytes);
    return [
      facts([
        ["CPU", `${percent(cpu.at(-1) ?? 0)} of ${resources.cpus} vCPU`],
        ["Memory", `${bytes(now.memory_bytes)} of ${bytes(memoryLimit)}`],
        ["Disk", `${bytes(now.disk_bytes)} of ${resources.disk_gib} GiB`],
      ], "figures"),
      h("div", { class: "pair" },
        card("CPU", lineChart("CPU", cpu, { ...WINDOW, top: 1, format: percent })),
        card("Memory", lineChart("Memory", memory, { ...WINDOW, top: Math.min(memoryLimit, 2 ** Math.ceil(Math.log2(Math.max(...memory, 2 ** 25) * 1.1))), format: bytes })),
      ),
    ];
  }

  return live(signal, () => get(url`/v1/sandboxes/${id}/metrics`, signal), draw, EVERY_MS);
}
