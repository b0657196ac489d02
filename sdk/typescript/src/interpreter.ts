// Cells of code, and the contexts that keep their state.

import type { Abortable, Connection } from "./connection.js";
import { SandboxPart } from "./resource.js";
import type { OnText } from "./run.js";
import type * as types from "./schema.js";

export interface CodeOptions extends Omit<types.RunCode, "code" | "stream">, Abortable {
  onStdout?: OnText;
  onStderr?: OnText;
  onResult?: (result: types.CellResult) => unknown;
}

/** A cell that has ended. An exception in it is in `error`, and is not thrown. */
export interface Cell extends types.Cell {
  /** The value of its last expression, as the kernel prints it. */
  text: string | undefined;
}

export function runCell(connection: Connection, id: string, code: string, options: CodeOptions): Promise<Cell> {
  const { onStdout, onStderr, onResult, signal, ...request } = options;
  const call = { path: { id }, body: { ...request, code, stream: true }, signal };
  return connection.follow("POST /v1/sandboxes/{id}/code", call, async ({ event, data }) => {
    if (event === "stdout") await onStdout?.(data.data);
    if (event === "stderr") await onStderr?.(data.data);
    if (event === "result") await onResult?.(data.data);
    if (event !== "exit") return undefined;
    return { ...data, text: data.results[data.main_result ?? -1]?.["text/plain"] as string | undefined };
  });
}

/** `runCode` makes a context when it first names one. These are for one with its own user, `cwd` or `env`. */
export class Contexts extends SandboxPart {
  create(body?: types.CreateContext): Promise<types.CodeContext> {
    return this.connection.json("POST /v1/sandboxes/{id}/contexts", { path: this.path, body });
  }

  async restart(context: string): Promise<void> {
    await this.connection.json("POST /v1/sandboxes/{id}/contexts/{context}/restart", { path: { ...this.path, context } });
  }

  async delete(context: string): Promise<void> {
    await this.connection.json("DELETE /v1/sandboxes/{id}/contexts/{context}", { path: { ...this.path, context } });
  }

  async list(): Promise<types.CodeContext[]> {
    return (await this.connection.json("GET /v1/sandboxes/{id}/contexts", { path: this.path })).data;
  }
}
