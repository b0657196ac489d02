// Numbers and times as people read them.

import { now, secondsUntil } from "./clock.js";

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** To the millionth, as the server counts, so that figures add up. @param {number} usd */
export const money = (usd) => usd.toLocaleString("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 });

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor((whole % 86400) / 3600)}h`;
}

/** @param {{expires_at: string | null, seconds_left: number | null}} sandbox */
export function timeLeft({ expires_at, seconds_left }) {
  if (seconds_left !== null) return `${span(seconds_left)}, stopped`;
  return expires_at ? span(secondsUntil(expires_at)) : "No deadline";
}

/** @param {string | null} time */
export function moment(time) {
  if (!time) return "";
  const date = new Date(time);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return date.toLocaleString(undefined, isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** A sentence about a key. @param {string | null} time */
export const expiry = (time) => (time ? `It expires at ${moment(time)}, in ${span(secondsUntil(time))}.` : "It never expires.");

/** `out_of_memory` as "out of memory". @param {string} name */
export const words = (name) => name.replaceAll("_", " ");
