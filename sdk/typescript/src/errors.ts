import { emitWarning } from "node:process";
import type { ErrorBody, ErrorCode, ErrorKind, Execution, LocalError } from "./schema.js";

const QUOTED_CHARACTERS = 2000;

const STATUSES: Record<ErrorKind, number> = {
  invalid_request: 400,
  unauthorized: 401,
  insufficient_credits: 402,
  forbidden: 403,
  not_found: 404,
  method_not_allowed: 405,
  conflict: 409,
  payload_too_large: 413,
  rate_limited: 429,
  internal_error: 500,
  service_unavailable: 503,
};

const SYSTEM_CODES = {
  file_not_found: "ENOENT",
  program_not_found: "ENOENT",
  cwd_not_found: "ENOENT",
  file_exists: "EEXIST",
  is_a_directory: "EISDIR",
  not_a_directory: "ENOTDIR",
  directory_not_empty: "ENOTEMPTY",
  permission_denied: "EACCES",
  disk_full: "ENOSPC",
  stdin_closed: "EPIPE",
  process_not_found: "ESRCH",
} as const satisfies Partial<Record<ErrorCode, string>>;

type SystemCodes = typeof SYSTEM_CODES;

/** The base of the SDK's errors. */
export class SandlotError extends Error {
  override name = "SandlotError";
}

/** The server refused a call, or failed. */
export class APIError extends SandlotError {
  override name = "APIError";
  /** Node's own code where it has one, such as `ENOENT`, and otherwise the same as `apiCode`. */
  readonly code: SystemCodes[keyof SystemCodes] | Exclude<ErrorCode, keyof SystemCodes>;

  constructor(
    message: string,
    readonly status: number,
    /** The API's `error.code`, such as `file_not_found`. */
    readonly apiCode: ErrorCode,
    /** Finds the call in the server's log. */
    readonly requestId?: string,
    readonly retryAfterMs?: number,
  ) {
    super(message);
    this.code = SYSTEM_CODES[apiCode as keyof SystemCodes] ?? apiCode;
  }
}

/** No whole reply came. The call may have taken effect. */
export class UnreachableError extends SandlotError {
  override name = "UnreachableError";
  /** Such as `ECONNREFUSED`, where the runtime tells. */
  readonly code?: string;

  constructor(url: string, cause: unknown) {
    let root = cause;
    while (root instanceof Error && root.cause) root = root.cause;
    const { message, code } = root as { message?: string; code?: string };
    super(`no reply from Sandlot at ${url}: ${message || code}. Check that it runs, or set SANDLOT_URL`, { cause });
    this.code = code;
  }
}

/** A command that was run with `check` failed. */
export class CommandError extends SandlotError {
  override name = "CommandError";

  constructor(readonly result: Execution) {
    const ending = result.status === "timeout" ? "timed out" : `exited with ${result.exit_code}`;
    const output = (result.stderr || result.stdout).slice(-QUOTED_CHARACTERS).trimEnd();
    super([`${JSON.stringify(result.command)} ${ending}`, result.message, output].filter(Boolean).join("\n"));
  }
}

/** A command has no exit code, because its sandbox ended or was rolled back. `execution` has its output so far. */
export class CommandLostError extends SandlotError {
  override name = "CommandLostError";

  constructor(readonly execution: Execution) {
    super(`${JSON.stringify(execution.command)} did not finish: ${execution.message}`);
  }
}

export function errorOfEvent({ error, request_id }: ErrorBody): APIError {
  return new APIError(error.message, STATUSES[error.type] ?? 500, error.code, request_id);
}

/** Local sandboxes' routes have `detail` in place of `error`, and a proxy may answer with anything. */
export function errorOfReply({ status, headers, url }: Response, text: string): APIError {
  const { error, detail } = (parseJson(text) ?? {}) as Partial<ErrorBody & LocalError>;
  const message =
    error?.message ??
    (Array.isArray(detail) ? detail.map(({ loc, msg }) => `${loc.join(".")}: ${msg}`).join("; ") : detail) ??
    `${new URL(url).host} answered ${status}: ${JSON.stringify(text.slice(0, 200))}`;
  const kind = (Object.keys(STATUSES) as ErrorKind[]).find((each) => STATUSES[each] === status);
  const code = error?.code ?? kind ?? (status < 500 ? "invalid_request" : "internal_error");
  const retryAfterMs = Number(headers.get("retry-after")) * 1000 || undefined;
  return new APIError(message, status, code, headers.get("x-request-id") ?? undefined, retryAfterMs);
}

/** Undefined if it is not JSON. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Whether `lookUp` finds its thing. Any failure but those with these codes is passed on. */
export async function isFound(lookUp: Promise<unknown>, ...absent: APIError["code"][]): Promise<boolean> {
  try {
    await lookUp;
    return true;
  } catch (error) {
    if (error instanceof APIError && absent.includes(error.code)) return false;
    throw error;
  }
}

export function warn(message: string): void {
  emitWarning(message, "SandlotWarning");
}
