import type { Abortable, Connection, Content } from "./connection.js";
import { CommandLostError } from "./errors.js";
import type { EventStream } from "./events.js";
import { type Output, OutputCursor } from "./output.js";
import type { EventOf } from "./routes.js";
import type { Execution, Signal } from "./schema.js";

const POLL_MS = 30_000;
const EVENTS = "GET /v1/executions/{id}/events";
type Event = EventOf<typeof EVENTS>;

/** A command that has ended. */
export interface Result extends Execution {
  /** 124 after a timeout, 127 for a missing program, and 128 plus the number of a fatal signal. */
  exit_code: number;
  /** It exited with 0. */
  ok: boolean;
}

export function resultOf(execution: Execution): Result {
  const { exit_code } = execution;
  // Or `if (result.exit_code)` would take the loss for a success.
  if (exit_code === null) throw new CommandLostError(execution);
  return { ...execution, exit_code, ok: exit_code === 0 };
}

/** A command that has started. `for await` gives its output, and `await using` kills it if it still runs. */
export class Command implements AsyncIterable<Output>, AsyncDisposable {
  readonly id: string;
  /** As it was last seen. */
  info: Execution;
  readonly #connection: Connection;
  readonly #path: { id: string };
  readonly #cursors = { stdout: new OutputCursor("stdout"), stderr: new OutputCursor("stderr") };
  #events?: EventStream<Event>;
  #reading: "idle" | "active" | "finished" = "idle";

  /** @internal */
  constructor(connection: Connection, info: Execution, events?: EventStream<Event>) {
    this.id = info.id;
    this.info = info;
    this.#connection = connection;
    this.#path = { id: info.id };
    this.#events = events;
  }

  [Symbol.asyncIterator](): AsyncGenerator<Output, void> {
    return this.output();
  }

  /** Its output from where the last loop left off, through lost connections and restarts of the server. */
  async *output({ signal }: Abortable = {}): AsyncGenerator<Output, void> {
    if (this.#reading === "finished") return;
    if (this.#reading === "active") throw new TypeError("another loop is reading this command's output");
    this.#reading = "active";
    const hangUp = () => this.#events?.close();
    signal?.addEventListener("abort", hangUp);
    try {
      while (this.#reading === "active") {
        const next = await this.#connection.retry(EVENTS, { signal }, () => this.#nextEvent(signal));
        if (next?.event === "stdout" || next?.event === "stderr") {
          yield* this.#cursors[next.event].take(next.data);
        } else if (next?.event === "exit") {
          this.info = next.data;
          this.#reading = "finished";
          await this.#events?.finish();
          yield* [...this.#cursors.stdout.finish(), ...this.#cursors.stderr.finish()];
        }
      }
    } finally {
      signal?.removeEventListener("abort", hangUp);
      hangUp();
      if (this.#reading === "active") this.#reading = "idle";
    }
  }

  /** Undefined if this side has hung up meanwhile. */
  async #nextEvent(signal?: AbortSignal): Promise<Event | undefined> {
    if (!this.#events || this.#events.isClosed) {
      this.#events = await this.#connection.events(EVENTS, { path: this.#path, query: { encoding: "base64" }, signal });
      this.#cursors.stdout.rewind();
      this.#cursors.stderr.rewind();
    }
    const events = this.#events;
    return events.next().catch((error: unknown) => {
      if (events.isClosed) return undefined;
      events.close();
      throw error;
    });
  }

  /** Its result, with the first and last 512 KiB of each stream. After an abort it still runs. */
  async wait({ signal }: Abortable = {}): Promise<Result> {
    // Or output that nobody reads would hold it back.
    if (this.#reading === "idle") this.#events?.close();
    const call = { path: this.#path, query: { wait_ms: POLL_MS }, signal };
    do this.info = await this.#connection.json("GET /v1/executions/{id}", call);
    while (this.info.status === "running");
    return resultOf(this.info);
  }

  /** Its status and its output so far. */
  async refresh(): Promise<Execution> {
    return (this.info = await this.#connection.json("GET /v1/executions/{id}", { path: this.#path }));
  }

  /** Adds to the input of a command that was started with `open_stdin`. `close` then ends the input. */
  async write(content: Content, { close }: { close?: boolean } = {}): Promise<void> {
    await this.#connection.json("POST /v1/executions/{id}/stdin", { path: this.#path, query: { close }, content });
  }

  closeStdin(): Promise<void> {
    return this.write("", { close: true });
  }

  /** Sends a signal, such as `"SIGINT"`, to its process group. */
  async signal(signal: Signal): Promise<void> {
    await this.#connection.json("POST /v1/executions/{id}/signal", { path: this.#path, body: { signal } });
  }

  /** Kills every process that it started, also after it has ended itself. */
  async kill(): Promise<void> {
    this.#events?.close();
    this.info = await this.#connection.json("DELETE /v1/executions/{id}", { path: this.#path, isSafe: true });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#events?.close();
    if (this.info.status === "running") await this.kill();
  }
}
