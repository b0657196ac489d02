// A sandbox's outbound policy and its connection log.

/** @import { Connection, Sandbox } from "../../types.js" */
import { get, url } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes, moment } from "../../lib/format.js";
import { live } from "../../lib/live.js";
import { table } from "../../lib/table.js";
import { badge, empty, facts } from "../../lib/widgets.js";
import { hasEnded } from "./actions.js";

/** @param {{default: string, allow?: string[], deny?: string[], secrets?: {env: string}[]}} policy */
function summary({ default: fallback, allow = [], deny = [], secrets = [] }) {
  const list = (/** @type {string[]} */ rules) => (rules.length ? rules.map((rule) => h("span", { class: "chip" }, rule)) : "None");
  return facts([["By default", fallback], ["Allowed", list(allow)], ["Denied", list(deny)], ["Secrets", list(secrets.map(({ env }) => env))]]);
}

/** @param {Sandbox} sandbox @param {AbortSignal} signal */
export function network(sandbox, signal) {
  const path = url`/v1/sandboxes/${sandbox.id}/network`;
  const rows = table((/** @type {Connection} */ entry) => JSON.stringify([entry.started_at, entry.name, entry.address, entry.port]), [
    ["Time", (entry) => moment(entry.started_at)],
    ["Destination", (entry) => h("span", { class: "mono" }, entry.name ?? entry.address, entry.kind === "lookup" ? " (look-up)" : `:${entry.port}`)],
    ["Verdict", (entry) => [badge(entry.verdict), entry.reason && h("div", { class: "muted fine" }, entry.reason)]],
    ["Sent", (entry) => bytes(entry.bytes_sent), "number"],
    ["Received", (entry) => bytes(entry.bytes_received), "number"],
  ], empty("No connections yet", "Each one that the sandbox makes or is refused appears here."));
  return [
    !hasEnded(sandbox) && live(signal, () => get(path, signal), summary, 10_000),
    live(signal, () => get(`${path}/log`, signal), ({ data }) => rows(data.toReversed())),
  ];
}
