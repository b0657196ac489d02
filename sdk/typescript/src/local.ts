// Local sandboxes: sets of MCP servers on one workspace, for benchmarks.

import { pipeline } from "node:stream";
import { createGzip } from "node:zlib";
import { pack, unpack } from "./archives.js";
import type { Connection } from "./connection.js";
import type { JobOptions } from "./images.js";
import { Collection, type DisposableList, disposableList } from "./resource.js";
import { Sandbox } from "./sandbox.js";
import type * as types from "./schema.js";

/** The servers that hold data of their own. */
export type DataServer = "poste_email_toolathlon" | "canvas" | "google_cloud";

/** `await using` releases it. */
export class LocalSandbox implements AsyncDisposable {
  readonly id: string;
  readonly info: types.LocalSandbox;
  /** Each server's address, for any MCP client. */
  readonly urls: Record<string, string>;
  readonly #connection: Connection;
  readonly #path: { id: string };

  /** @internal */
  constructor(connection: Connection, info: types.LocalSandbox) {
    this.id = info.local_sandbox_id;
    this.info = info;
    this.urls = Object.fromEntries(info.servers.map((server) => [server.server_name, server.mcp_server_url]));
    this.#connection = connection;
    this.#path = { id: this.id };
  }

  /** The same machine, for commands, files and network rules. */
  async sandbox(): Promise<Sandbox> {
    return new Sandbox(this.#connection, await this.#connection.json("GET /v1/sandboxes/{id}", { path: this.#path }));
  }

  /** Lays a directory of this machine over the workspace. */
  async initialize(directory: string): Promise<void> {
    const call = { path: this.#path, isSafe: true };
    const { upload_url } = await this.#connection.json("POST /local-sandbox/{id}/upload-url", call);
    // A failure destroys the last stream, whose reader then reports it.
    await this.#connection.uploadSigned(upload_url, () => pipeline(pack(directory), createGzip(), () => {}));
    await this.#connection.json("POST /local-sandbox/{id}/initialize", call);
  }

  /** Copies the workspace to a directory of this machine. */
  async dump(directory: string): Promise<void> {
    const { download_url } = await this.#connection.json("GET /local-sandbox/{id}/dump", { path: this.#path });
    await unpack(this.#connection.downloadSigned(download_url), directory);
  }

  async initializeServer(server: DataServer, data: object): Promise<void> {
    await this.#connection.json(`POST /local-sandbox/${server}/{id}/initialize`, { path: this.#path, body: data });
  }

  async dumpServer(server: DataServer): Promise<Record<string, unknown>> {
    return (await this.#connection.json(`GET /local-sandbox/${server}/{id}/dump`, { path: this.#path })).data;
  }

  /** The record of its servers' calls, oldest first. */
  async toolCalls(): Promise<types.ToolCall[]> {
    const calls: types.ToolCall[] = [];
    let page: types.ToolCalls | undefined;
    do {
      const query: { cursor?: number } = { cursor: page?.cursor };
      page = await this.#connection.json("GET /local-sandbox/{id}/tool-calls", { path: this.#path, query });
      calls.push(...page.tool_calls);
    } while (page.has_more);
    return calls;
  }

  async serverLog(server: string): Promise<string> {
    const path = { id: this.id, server_name: server };
    return (await this.#connection.json("GET /local-sandbox/{id}/servers/{server_name}/log", { path })).log;
  }

  /** Copies with the servers' memory, and addresses of their own. */
  async fork(count = 1, options?: Omit<types.ForkLocalSandbox, "count">): Promise<DisposableList<LocalSandbox>> {
    const call = { path: this.#path, body: { ...options, count } };
    return listed(this.#connection, await this.#connection.json("POST /local-sandbox/{id}/fork", call));
  }

  /** Returns its files, its servers and the record to their first state. */
  async reset(): Promise<void> {
    await this.#connection.json("POST /local-sandbox/{id}/reset", { path: this.#path, isSafe: true });
  }

  async release(): Promise<void> {
    await this.#connection.json("DELETE /local-sandbox/{id}", { path: this.#path, isSafe: true });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

function listed(connection: Connection, { local_sandboxes }: types.LocalSandboxes): DisposableList<LocalSandbox> {
  return disposableList(local_sandboxes.map((info) => new LocalSandbox(connection, info)));
}

export class LocalSandboxes extends Collection {
  /** It lives for two hours, or for `ttl_seconds`. The first acquire of a set of servers installs them. */
  async acquire(servers: readonly string[] | "ALL", options?: Omit<types.AcquireLocalSandbox, "server_names">): Promise<LocalSandbox> {
    const body = { ...options, server_names: servers };
    return new LocalSandbox(this.connection, await this.connection.json("POST /local-sandbox", { body }));
  }

  /** Installs servers ahead, which can take longer than `fetch` waits for an acquire. It needs an admin's key. */
  async prepare({ onLog, signal, ...body }: types.PrepareServers & JobOptions): Promise<void> {
    await this.connection.follow("POST /v1/catalogue/prepare", { body, signal, isSafe: true }, async ({ event, data }) => {
      if (event === "log") await onLog?.(`${data.data}\n`);
      return event === "done" ? data : undefined;
    });
  }

  async get(id: string): Promise<LocalSandbox> {
    return new LocalSandbox(this.connection, await this.connection.json("GET /local-sandbox/{id}", { path: { id } }));
  }

  async list(): Promise<DisposableList<LocalSandbox>> {
    return listed(this.connection, await this.connection.json("GET /local-sandbox"));
  }
}
