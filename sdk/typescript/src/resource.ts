import type { Connection } from "./connection.js";

/** Calls that belong to one sandbox. */
export abstract class SandboxPart {
  /** @internal */
  constructor(
    /** @internal */ protected readonly connection: Connection,
    /** @internal */ protected readonly path: { id: string },
  ) {}
}

/** Calls that belong to a client. */
export abstract class Collection {
  /** @internal */
  constructor(/** @internal */ protected readonly connection: Connection) {}
}

/** An array whose members `await using` disposes of: those that are in it then. */
export type DisposableList<T> = T[] & AsyncDisposable;

export function disposableList<T extends AsyncDisposable>(members: T[]): DisposableList<T> {
  async function dispose(): Promise<void> {
    // One failure does not spare the rest.
    const outcomes = await Promise.allSettled(members.map(async (member) => member[Symbol.asyncDispose]()));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  }
  return Object.defineProperty(members, Symbol.asyncDispose, { value: dispose }) as DisposableList<T>;
}
