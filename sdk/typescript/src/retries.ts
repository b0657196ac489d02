// Whether a failed call is tried again, and when.

import { setTimeout as sleep } from "node:timers/promises";
import { APIError, UnreachableError, warn } from "./errors.js";

const FIRST_WAIT_MS = 250;
const LONGEST_WAIT_MS = 8000;
/** With the waits above, about 45 s: enough for a restart of the server. */
const MAX_RECONNECTS = 10;
/** For a 502, 503 or 504 with no `Retry-After`, and for a server that has never answered. */
const MAX_QUICK_RETRIES = 3;
/** The error event of a stream has no `Retry-After`. */
const DEFAULT_RETRY_AFTER_MS = 5000;
const NOTICEABLE_MS = 2000;

export interface Patience {
  maxWaitMs: number;
  /** Repeating the call does no harm, even if it has taken effect. */
  isSafe: boolean;
  hasAnswered: boolean;
  signal?: AbortSignal;
}

export async function retrying<T>(attempt: () => Promise<T>, patience: Patience): Promise<T> {
  const { maxWaitMs, isSafe, hasAnswered, signal } = patience;
  let deadline: number | undefined;
  let failures = 0;
  let hasWarned = false;
  const backOff = (most: number) => (failures < most ? Math.min(FIRST_WAIT_MS * 2 ** failures++, LONGEST_WAIT_MS) : null);

  function waitAfter(error: unknown): number | null {
    // A 429 was refused before it had any effect.
    const isBusy = error instanceof APIError && error.status === 429 && error.code !== "quota_exceeded";
    if (isBusy) return error.retryAfterMs ?? DEFAULT_RETRY_AFTER_MS;
    if (!isSafe) return null;
    if (error instanceof UnreachableError) return backOff(hasAnswered ? MAX_RECONNECTS : MAX_QUICK_RETRIES);
    const isOutage = error instanceof APIError && [502, 503, 504].includes(error.status);
    return isOutage ? (error.retryAfterMs ?? backOff(MAX_QUICK_RETRIES)) : null;
  }

  for (;;) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      signal?.throwIfAborted();
      // From the first failure, since a stream may have been quiet for hours before it.
      deadline ??= performance.now() + maxWaitMs;
      const wait = waitAfter(error);
      if (wait === null || performance.now() + wait > deadline) throw error;
      // So that a program that stands still has said why.
      if (wait >= NOTICEABLE_MS && !hasWarned) warn(`waiting to try again: ${(error as Error).message}`);
      hasWarned ||= wait >= NOTICEABLE_MS;
      // Spread out, or all who were refused together come back together. An abort is thrown above, with its reason.
      await sleep(wait * (1 + Math.random() / 5), undefined, { signal }).catch(() => {});
    }
  }
}
