import { randomUUID } from "node:crypto";
import { Command, type Result } from "./command.js";
import { Connection } from "./connection.js";
import { CommandError } from "./errors.js";
import { SandboxFiles } from "./files.js";
import { type JobOptions, untilResult } from "./images.js";
import { type Cell, type CodeOptions, Contexts, runCell } from "./interpreter.js";
import { Network, Ports } from "./network.js";
import { Collection, type DisposableList, disposableList } from "./resource.js";
import type { QueryOf } from "./routes.js";
import { type CommandLine, launch, run, type RunOptions, type StartOptions } from "./run.js";
import type * as types from "./schema.js";

/** A machine with its own kernel. `await using` destroys it; otherwise it lives until its deadline. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  /** As it was last seen. `refresh` asks again. */
  info: types.Sandbox;
  readonly files: SandboxFiles;
  readonly network: Network;
  readonly ports: Ports;
  readonly contexts: Contexts;
  readonly #connection: Connection;
  readonly #path: { id: string };

  /** @internal */
  constructor(connection: Connection, info: types.Sandbox) {
    this.id = info.id;
    this.info = info;
    this.#connection = connection;
    this.#path = { id: info.id };
    this.files = new SandboxFiles(connection, info.id);
    this.network = new Network(connection, this.#path);
    this.ports = new Ports(connection, this.#path);
    this.contexts = new Contexts(connection, this.#path);
  }

  /** Starts one on the server that the CLI would use. It lives for 15 minutes, or for `ttl_seconds`. */
  static async create(options?: types.CreateSandbox): Promise<Sandbox> {
    return new Sandboxes(new Connection()).create(options);
  }

  static async get(id: string): Promise<Sandbox> {
    return new Sandboxes(new Connection()).get(id);
  }

  /** Runs a command to its end. A failure is a result, unless `check` is set. An abort kills it. */
  async run(command: CommandLine, { check, ...options }: RunOptions = {}): Promise<Result> {
    const result = await run(this.#connection, this.id, command, options);
    if (check && !result.ok) throw new CommandError(result);
    return result;
  }

  /** Starts a command in the background. The server keeps the first and last 512 KiB of each stream. */
  start(command: CommandLine, options?: StartOptions): Promise<Command> {
    return launch(this.#connection, this.id, command, { ...options, stream: false });
  }

  /** Starts a command that waits for its output to be read, so none is lost. */
  stream(command: CommandLine, options?: StartOptions): Promise<Command> {
    return launch(this.#connection, this.id, command, { ...options, stream: true });
  }

  /** A command that was started earlier, perhaps by another program. */
  async command(id: string): Promise<Command> {
    return new Command(this.#connection, await this.#connection.json("GET /v1/executions/{id}", { path: { id } }));
  }

  /** The first process of each running command and terminal. */
  async processes(): Promise<types.Process[]> {
    return (await this.#connection.json("GET /v1/sandboxes/{id}/processes", { path: this.#path })).data;
  }

  /** Signals one of `processes`, such as a command that a fork has copied. */
  async signal(pid: number, signal: types.Signal = "SIGTERM"): Promise<void> {
    await this.#connection.json("POST /v1/sandboxes/{id}/processes/{pid}/signal", { path: { id: this.id, pid }, body: { signal } });
  }

  /** Runs a cell in a context that keeps its variables. Python and JavaScript need the image `interpreter`. */
  runCode(code: string, options: CodeOptions = {}): Promise<Cell> {
    return runCell(this.#connection, this.id, code, options);
  }

  /** Copies with its files and, unless `memory` is false, its running processes. They outlive it. */
  async fork(count = 1, options?: Omit<types.ForkSandbox, "count">): Promise<DisposableList<Sandbox>> {
    const call = { path: this.#path, body: { ...options, count }, key: randomUUID() };
    return sandboxList(this.#connection, (await this.#connection.json("POST /v1/sandboxes/{id}/fork", call)).data);
  }

  /** Keeps its memory and disk until the snapshot is deleted, for `restore` and `create({ snapshot_id })`. */
  snapshot(name?: string): Promise<types.Snapshot> {
    return this.#connection.json("POST /v1/sandboxes/{id}/snapshots", { path: this.#path, body: { name } });
  }

  /** Rolls it back. It keeps its id and its previews. */
  async restore(snapshotId: string): Promise<void> {
    const call = { path: this.#path, body: { snapshot_id: snapshotId }, isSafe: true };
    this.info = await this.#connection.json("POST /v1/sandboxes/{id}/restore", call);
  }

  /** Keeps its disk as an image. */
  commit(name: string, { onLog, signal }: JobOptions = {}): Promise<types.Image> {
    const call = { path: this.#path, body: { name, stream: true }, signal };
    return this.#connection.follow("POST /v1/sandboxes/{id}/image", call, untilResult<types.Image>(onLog));
  }

  /** Puts it on disk and stops its clock. The next command or file call wakes it. */
  async pause(): Promise<void> {
    this.info = await this.#connection.json("POST /v1/sandboxes/{id}/pause", { path: this.#path, isSafe: true });
  }

  async resume(): Promise<void> {
    this.info = await this.#connection.json("POST /v1/sandboxes/{id}/resume", { path: this.#path, isSafe: true });
  }

  /** Moves its deadline on. */
  async extend(seconds: number): Promise<void> {
    this.info = await this.#connection.json("POST /v1/sandboxes/{id}/extend", { path: this.#path, body: { additional_seconds: seconds } });
  }

  /** It may have ended already. */
  async destroy(): Promise<void> {
    this.info = await this.#connection.json("DELETE /v1/sandboxes/{id}", { path: this.#path, isSafe: true });
  }

  async refresh(): Promise<types.Sandbox> {
    return (this.info = await this.#connection.json("GET /v1/sandboxes/{id}", { path: this.#path }));
  }

  metrics(): Promise<types.Metrics> {
    return this.#connection.json("GET /v1/sandboxes/{id}/metrics", { path: this.#path });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.destroy();
  }
}

export function sandboxList(connection: Connection, found: types.Sandbox[]): DisposableList<Sandbox> {
  return disposableList(found.map((info) => new Sandbox(connection, info)));
}

export interface SandboxFilter extends Pick<QueryOf<"GET /v1/sandboxes">, "status" | "parent_id" | "include_deleted"> {
  /** All must match. */
  labels?: Record<string, string>;
}

export class Sandboxes extends Collection {
  /** Returns once it takes commands. It lives for 15 minutes, or for `ttl_seconds`. */
  async create(options?: types.CreateSandbox): Promise<Sandbox> {
    const body = { ...options, project_id: options?.project_id ?? this.connection.project };
    return new Sandbox(this.connection, await this.connection.json("POST /v1/sandboxes", { body, key: randomUUID() }));
  }

  async get(id: string): Promise<Sandbox> {
    return new Sandbox(this.connection, await this.connection.json("GET /v1/sandboxes/{id}", { path: { id } }));
  }

  /** All that match, newest first. */
  async list({ labels = {}, ...filter }: SandboxFilter = {}): Promise<DisposableList<Sandbox>> {
    const wanted = Object.entries(labels);
    // The server's filter cannot hold a comma, so such a value is compared here.
    const label = wanted.map(([key, value]) => (value.includes(",") ? key : `${key}=${value}`)).join(",") || undefined;
    const found = await this.connection.pages("GET /v1/sandboxes", { ...filter, label, project_id: this.connection.project });
    return sandboxList(this.connection, found.filter((each) => wanted.every(([key, value]) => each.labels[key] === value)));
  }

  /** Makes guests ready for `count` creates that are about to come, and says how many are. */
  async warm(options: types.FillPool): Promise<number> {
    return (await this.connection.json("POST /v1/pool", { body: options, isSafe: true })).ready;
  }
}
