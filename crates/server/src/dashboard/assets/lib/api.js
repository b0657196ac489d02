// The public API. The key is in this origin's storage and never in a cookie, so no request carries it
// unasked, and a preview, which has another origin, can neither read nor use it.

const STORED_KEY = "sandlot.key";
const MAX_PAGES = 50;

export const key = () => localStorage.getItem(STORED_KEY);

/** @param {string | null} secret `null` signs out. */
export function setKey(secret) {
  if (secret === null) localStorage.removeItem(STORED_KEY);
  else localStorage.setItem(STORED_KEY, secret);
  dispatchEvent(new Event("sandlot:key"));
}

export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that makes each value one segment or parameter. @param {TemplateStringsArray} parts @param {(string | number)[]} values */
export function url(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map(encodeURIComponent));
}

/** @param {string} method @param {string} path @param {{body?: BodyInit, signal?: AbortSignal, as?: string, headers?: Record<string, string>}} options `as` is another key to use. */
export async function send(method, path, { body, signal, as, headers: more } = {}) {
  const headers = { ...more, authorization: `Bearer ${as ?? key()}` };
  const reply = await fetch(path, { method, body, signal, headers }).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, "The server cannot be reached.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && !as) setKey(null);
  const problem = await reply.json().catch(() => ({}));
  throw new ApiError(reply.status, problem.error?.message ?? problem.detail ?? `The server answered ${reply.status}.`);
}

/** @param {string} path @param {AbortSignal} [signal] @returns {Promise<any>} */
export const get = async (path, signal) => (await send("GET", path, { signal })).json();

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

/** @param {string} path */
export const remove = (path) => send("DELETE", path);

/** Up to `pages` hundreds of a paged list. @param {string} path @param {AbortSignal} signal @returns {Promise<any[]>} */
export async function all(path, signal, pages = MAX_PAGES) {
  const first = `${path}${path.includes("?") ? "&" : "?"}limit=100`;
  const found = [];
  for (let cursor = ""; pages-- > 0; ) {
    const page = await get(first + cursor, signal);
    found.push(...page.data);
    if (!page.has_more) break;
    cursor = url`&starting_after=${page.next_cursor}`;
  }
  return found;
}
