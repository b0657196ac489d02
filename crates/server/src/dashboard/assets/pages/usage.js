// What the account has spent, by day and entry by entry.

/** @import { Day, LedgerEntry, Visit } from "../types.js" */
import { get, newest } from "../lib/api.js";
import { barChart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { moment, money, span } from "../lib/format.js";
import { live, paged } from "../lib/live.js";
import { table } from "../lib/table.js";
import { badge, card, empty, facts, heading, sandboxLink } from "../lib/widgets.js";

const DAYS = 30;

/** @param {{credit_usd: number | null, reserved_usd: number, spent_usd: number, sandbox_seconds: number, daily: Day[]}} used */
function summary(used) {
  const label = (/** @type {string} */ day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
  return [
    facts([
      ["Credit", used.credit_usd === null ? "Unmetered" : money(used.credit_usd)],
      ["Reserved", money(used.reserved_usd)],
      [`Spent in ${DAYS} days`, money(used.spent_usd)],
      ["Sandbox time", span(used.sandbox_seconds)],
    ], "figures"),
    card("Spending by day (UTC)", barChart("Spending by day", used.daily.map((day) => [label(day.date), day.spent_usd]), money)),
  ];
}

/** @param {LedgerEntry} entry */
function subject({ sandbox_id: id, sandbox_name: name, note }) {
  if (!id) return note;
  return [sandboxLink({ id, name }), name && h("div", { class: "mono muted fine" }, id)];
}

/** @param {Visit} visit */
export function usage({ account, signal }) {
  const rows = table((/** @type {LedgerEntry} */ entry) => String(entry.number), [
    ["Time", (entry) => moment(entry.created_at)],
    ["Entry", (entry) => badge("", entry.kind)],
    ["For", subject],
    ["Amount", (entry) => money(entry.amount_micro_usd / 1e6), "number"],
    ["Balance", (entry) => money(entry.balance_micro_usd / 1e6), "number"],
  ], empty("The ledger is empty", "Grants, reservations and refunds appear here."), Infinity);
  const hasLedger = account.credit_usd !== null && !account.current_key.project_id;
  return [
    heading("Usage", "A sandbox reserves its lifetime, and returns what it does not use. Paused time is free."),
    h("div", { class: "stack" },
      live(signal, () => get(`/v1/usage?days=${DAYS}`, signal), summary, 10_000),
      hasLedger && paged(signal, (pages) => newest("/v1/ledger", signal, pages), rows, 10_000),
    ),
  ];
}
