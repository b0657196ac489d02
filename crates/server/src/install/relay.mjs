#!/usr/bin/env node
// Sandlot's stdio MCP server for any system with Node. It knows no tools: each line of stdin becomes one POST to the
// server's /v1/mcp, and each message of the reply becomes one line of stdout. Nothing is retried, since a tool call may
// have taken effect.

import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { parseArgs } from "node:util";

/** @typedef {{ id?: string | number | null, method?: string, params?: any, result?: any, error?: any }} Message */

const USAGE = "usage: npx -y --allow-remote=all SERVER/mcp.tgz [--profile default|cps]";
const PARSE_ERROR = -32700;
const INVALID_REQUEST = -32600;
const INTERNAL_ERROR = -32603;

/** @param {string[]} names */
function firstSet(...names) {
  return names.map((name) => process.env[name]?.trim()).find(Boolean);
}

/** @param {string | URL} path */
function readJson(path) {
  return JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
}

/** @param {string} text The server's address as people paste it. */
function serverUrl(text) {
  if (!/^https?:\/\//i.test(text)) throw new Error("the server's address must start with http:// or https://");
  const url = new URL(text);
  return url.origin + url.pathname.replace(/\/+$/, "").replace(/\/v1$/, "");
}

/** @param {string} server The key that `sandlot login` saved, if it was for this server. */
function savedKey(server) {
  const configured = firstSet("XDG_CONFIG_HOME");
  try {
    const directory = configured && isAbsolute(configured) ? configured : join(homedir(), ".config");
    const saved = readJson(join(directory, "sandlot", "login.json"));
    return serverUrl(saved.url) === server ? saved.key?.trim() : undefined;
  } catch {
    return undefined; // The first call that needs a key says how to get one.
  }
}

function readSettings() {
  const { profile } = parseArgs({ options: { profile: { type: "string", default: "default" } } }).values;
  if (profile !== "default" && profile !== "cps") throw new Error(`there is no profile "${profile}"`);
  const origin = readJson(new URL("package.json", import.meta.url)).config.server;
  const server = serverUrl(firstSet("SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL") ?? origin);
  const key = firstSet("SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN") ?? savedKey(server);
  if (key && /[^!-~]/.test(key)) throw new Error("the key holds spaces or other characters that no key has");
  const project = firstSet("SANDLOT_PROJECT", "CPS_PROJECT_ID");
  const query = new URLSearchParams({ profile, transport: "stdio", ...(project && { project }) });
  return { server, key, endpoint: new URL(`${server}/v1/mcp?${query}`) };
}

/** @param {import("node:stream").Readable} stream */
async function* lines(stream) {
  // Not node:readline, which also splits at U+2028, a character that JSON leaves unescaped.
  let rest = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const [first, ...others] = chunk.split("\n");
    rest += first;
    for (const next of others) {
      yield rest;
      rest = next;
    }
  }
  if (rest) yield rest;
}

/** @param {Message} message */
function print(message) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
}

/** @param {unknown} error */
function describe(error) {
  const { message, code } = /** @type {NodeJS.ErrnoException} */ (error);
  return message || code;
}

class Relay {
  /** @type {Map<Message["id"], AbortController>} */
  #calls = new Map();
  /** @type {string | undefined} The revision agreed in a handshake. Newer clients name theirs in each request. */
  #revision;
  #settings;

  /** @param {ReturnType<typeof readSettings>} settings */
  constructor(settings) {
    this.#settings = settings;
  }

  /** @param {string} line */
  receive(line) {
    /** @type {Message} */
    let message;
    try {
      message = JSON.parse(line);
    } catch {
      return print({ id: null, error: { code: PARSE_ERROR, message: "the line is not JSON" } });
    }
    if (typeof message?.method !== "string") {
      return print({ id: null, error: { code: INVALID_REQUEST, message: "expected one JSON-RPC request" } });
    }
    // The server keeps no state, so no notification concerns it; hanging up is how it hears of a cancellation.
    if (message.method === "notifications/cancelled") this.#calls.get(message.params?.requestId)?.abort();
    if (message.id !== undefined) void this.#call(message, line);
  }

  cancelAll() {
    for (const call of this.#calls.values()) call.abort();
  }

  /** @param {Message} request @param {string} body */
  async #call(request, body) {
    const call = new AbortController();
    this.#calls.set(request.id, call);
    try {
      for await (const reply of replies(await this.#post(request, body, call.signal))) {
        if (reply.method) {
          print(reply);
          continue;
        }
        if (request.method === "initialize") this.#revision = reply.result?.protocolVersion;
        // A refusal that comes before the body is read has no id.
        return print({ ...reply, id: request.id });
      }
      throw new Error("the connection closed before the answer");
    } catch (error) {
      if (call.signal.aborted) return;
      const message = `the Sandlot server at ${this.#settings.server} did not answer: ${describe(error)}`;
      print({ id: request.id, error: { code: INTERNAL_ERROR, message } });
    } finally {
      this.#calls.delete(request.id);
    }
  }

  /**
   * Not fetch, which gives up on a reply after five minutes.
   * @param {Message} request @param {string} body @param {AbortSignal} signal
   * @returns {Promise<http.IncomingMessage>}
   */
  #post({ method, params }, body, signal) {
    const { endpoint, key } = this.#settings;
    const revision = params?._meta?.["io.modelcontextprotocol/protocolVersion"] ?? this.#revision;
    const headers = {
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
      "mcp-method": method,
      ...(typeof params?.name === "string" && { "mcp-name": headerText(params.name) }),
      ...(revision && method !== "initialize" && { "mcp-protocol-version": revision }),
      ...(key && { authorization: `Bearer ${key}` }),
    };
    const { request } = endpoint.protocol === "https:" ? https : http;
    return new Promise((resolve, reject) => {
      // A connection of its own, because one kept from before a restart of the server would fail the call.
      request(endpoint, { method: "POST", headers, signal, agent: false }, resolve).on("error", reject).end(body);
    });
  }
}

/** @param {string} text */
function headerText(text) {
  return /^[\w.-]+$/.test(text) ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;
}

/** @param {http.IncomingMessage} response @returns {AsyncGenerator<Message>} */
async function* replies(response) {
  const streamed = response.headers["content-type"]?.startsWith("text/event-stream");
  let text = "";
  for await (const line of lines(response)) {
    if (!streamed) text += line;
    else if (/^data:\s*\S/.test(line)) yield JSON.parse(line.slice("data:".length));
  }
  if (streamed) return;
  if (!/^\{\s*"jsonrpc"/.test(text)) throw new Error(`status ${response.statusCode}, ${text.slice(0, 300)}`);
  yield JSON.parse(text);
}

async function main() {
  let relay;
  try {
    relay = new Relay(readSettings());
  } catch (error) {
    process.stderr.write(`error: ${describe(error)}\n${USAGE}\n`);
    process.exit(2);
  }
  process.stdout.on("error", () => process.exit(0));
  for await (const line of lines(process.stdin)) {
    if (line.trim()) relay.receive(line);
  }
  // The client has gone. Quick calls may still finish, as when requests are piped in.
  setTimeout(() => relay.cancelAll(), 5000).unref();
}

await main();
