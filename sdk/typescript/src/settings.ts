// Which server, key and project to use. The order is that of the CLI.

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { env } from "node:process";
import { parseJson, SandlotError } from "./errors.js";

const DEFAULT_URL = "http://127.0.0.1:7878";

export interface ClientOptions {
  /** By default `SANDLOT_URL`, the server of `sandlot login`, or `http://127.0.0.1:7878`. */
  url?: string;
  /** By default `SANDLOT_API_KEY`, or the key that `sandlot login` saved for this server. */
  apiKey?: string;
  /** An id or a name. By default `SANDLOT_PROJECT`, or the key's own. */
  project?: string;
  /** How long a call may wait out limits, pulls and outages: 15 minutes by default. 0 turns retries off. */
  maxWaitMs?: number;
  /** In place of the global one, as for a proxy. */
  fetch?: typeof fetch;
}

export function findSettings(options: ClientOptions): { url: string; apiKey?: string; project?: string } {
  const givenUrl = firstSet(options.url, "SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL");
  const givenKey = firstSet(options.apiKey, "SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN");
  const saved = givenUrl && givenKey ? undefined : savedLogin();
  const url = serverUrl(givenUrl ?? saved?.url ?? DEFAULT_URL);
  // A saved key is never sent to another server than the one it was saved for.
  const apiKey = givenKey ?? (saved && serverUrl(saved.url) === url ? saved.key?.trim() : undefined);
  // Or `fetch` would refuse it, with the key in its message.
  if (/[^!-~]/.test(apiKey ?? "")) throw new SandlotError("the API key holds a character that no key has");
  return { url, apiKey, project: firstSet(options.project, "SANDLOT_PROJECT", "CPS_PROJECT_ID") };
}

function firstSet(option: string | undefined, ...variables: string[]): string | undefined {
  return option?.trim() || variables.map((name) => env[name]?.trim()).find(Boolean);
}

/** The message does not repeat the address, which may hold a password. */
function serverUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new SandlotError("the server's address must start with http:// or https://, and hold no user or query");
  }
  return url.origin + url.pathname.replace(/(\/v1)?\/*$/, "");
}

function savedLogin(): { url: string; key?: string } | undefined {
  const configured = env.XDG_CONFIG_HOME ?? "";
  const path = join(isAbsolute(configured) ? configured : join(homedir(), ".config"), "sandlot", "login.json");
  let text: string;
  try {
    text = readFileSync(path, "utf8");
  } catch (error) {
    // The second is a home directory that belongs to someone else, as after `su`.
    if (["ENOENT", "EACCES"].includes((error as { code: string }).code)) return undefined;
    throw error;
  }
  const { url, key } = (parseJson(text.replace(/^\uFEFF/, "")) ?? {}) as { url?: unknown; key?: unknown };
  if (typeof url !== "string") throw new SandlotError(`cannot read ${path}; \`sandlot login\` writes it anew`);
  return { url, key: typeof key === "string" ? key : undefined };
}
