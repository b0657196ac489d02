// The public API. The key is in this origin's storage and never in a cookie, so no request carries it
// unasked, and a preview, which has another origin, can neither read nor use it.

import { setClock } from "./clock.js";

export const STORED_KEY = "sandlot.key";
const STORED_REASON = "sandlot.signed_out";
export const MAX_PAGES = 50;
/** A connection that died in silence must not hold up a view for good. */
const READ_TIMEOUT_MS = 60_000;

export const key = () => localStorage.getItem(STORED_KEY);
/** Stored, since another tab or the terminal's frame may have been the first to learn it. */
export const whySignedOut = () => localStorage.getItem(STORED_REASON);

/** @param {string | null} secret `null` signs out. @param {string} [reason] Why, if the person did not ask to. */
export function setKey(secret, reason = "") {
  localStorage.setItem(STORED_REASON, reason);
  if (secret === null) localStorage.removeItem(STORED_KEY);
  else localStorage.setItem(STORED_KEY, secret);
  dispatchEvent(new Event("sandlot:key"));
}

export class ApiError extends Error {
  /** @param {number} status @param {string} message @param {string} [code] */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Whether the server has said no, so that asking again will not help. @param {unknown} error @returns {error is ApiError} */
export const isRefusal = (error) => error instanceof ApiError && error.status >= 400 && error.status < 500 && ![408, 429].includes(error.status);

const unreachable = () => new ApiError(0, "The server cannot be reached.");

/** Signs out if it is the stored key that was refused. @param {number} status @param {any} problem @param {string | null} usedKey */
function failure(status, problem, usedKey) {
  if (status === 401 && usedKey && usedKey === key()) setKey(null, "You were signed out, because your key was revoked or has expired.");
  return new ApiError(status, problem?.error?.message ?? problem?.detail ?? `The server answered ${status}.`, problem?.error?.code);
}

/** A template tag that makes each value one segment or parameter. @param {TemplateStringsArray} parts @param {(string | number)[]} values */
export function url(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** @param {string} method @param {string} path @param {{body?: BodyInit, signal?: AbortSignal, as?: string, headers?: Record<string, string>}} options `as` is another key to use. */
export async function send(method, path, { body, signal, as, headers: more } = {}) {
  const usedKey = as ?? key();
  const headers = { ...more, authorization: `Bearer ${usedKey}` };
  const reply = await fetch(path, { method, body, signal, headers }).catch(() => Promise.reject(unreachable()));
  setClock(reply.headers.get("date"));
  if (reply.ok) return reply;
  throw failure(reply.status, await reply.json().catch(() => null), usedKey);
}

/** Not by fetch, which reports no progress. @param {string} path @param {File} file @param {(sent: number) => void} onProgress @param {AbortSignal} signal */
export function upload(path, file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const [request, usedKey] = [new XMLHttpRequest(), key()];
    request.open("PUT", path);
    request.setRequestHeader("authorization", `Bearer ${usedKey}`);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded }) => onProgress(loaded);
    request.onload = () => (request.status < 300 ? resolve(undefined) : reject(failure(request.status, request.response, usedKey)));
    request.onerror = request.onabort = () => reject(unreachable());
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

/** @param {string} path @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function get(path, signal) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return (await send("GET", path, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout })).json();
}

/** @param {string} path @param {object} body @returns {Promise<any>} */
export const post = async (path, body = {}) => (await send("POST", path, { body: JSON.stringify(body) })).json();

/**
 * For a call that must count once. Until it has succeeded, an equal call from this tab is a retry of it, after a reload too.
 * @param {string} path @param {object} fields @returns {Promise<any>}
 */
export async function postOnce(path, fields) {
  const body = JSON.stringify(fields);
  const pending = `sandlot.pending ${path} ${body}`;
  // Not randomUUID, which a page on plain HTTP lacks.
  const retryKey = sessionStorage.getItem(pending) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem(pending, retryKey);
  const reply = await (await send("POST", path, { body, headers: { "idempotency-key": retryKey } })).json();
  sessionStorage.removeItem(pending);
  return reply;
}

/** @param {string} path @param {object} body */
export const patch = (path, body) => send("PATCH", path, { body: JSON.stringify(body) });

/** @param {string} path */
export const remove = (path) => send("DELETE", path);

/** Up to `pages` hundreds of a paged list. @param {string} path @param {AbortSignal} signal @returns {Promise<{data: any[], has_more: boolean}>} */
export async function newest(path, signal, pages = MAX_PAGES) {
  const first = `${path}${path.includes("?") ? "&" : "?"}limit=100`;
  const data = [];
  for (let cursor = ""; ; ) {
    const page = await get(first + cursor, signal);
    data.push(...page.data);
    if (!page.has_more || --pages === 0) return { data, has_more: page.has_more };
    cursor = url`&starting_after=${page.next_cursor}`;
  }
}

/** @param {string} path @param {AbortSignal} signal */
export const all = async (path, signal) => (await newest(path, signal)).data;
