// Files and directories, of a sandbox or a volume.

import { Buffer, isUtf8 } from "node:buffer";
import { mkdir, readdir, stat } from "node:fs/promises";
import { basename, join, posix } from "node:path";
import { pack, readFile, saveFile, unpack } from "./archives.js";
import type { Abortable, Connection, Content } from "./connection.js";
import { APIError, isFound, SandlotError, warn } from "./errors.js";
import type { FileChange, FileEntry, FileListing } from "./schema.js";

export interface FileOptions {
  /** Whose rights apply in a sandbox; its own user's by default. */
  user?: string;
}

export interface WriteOptions extends FileOptions {
  /** Such as `0o755`. An existing file keeps its own by default. */
  mode?: number;
}

export interface TreeOptions extends FileOptions {
  recursive?: boolean;
}

/** `truncated` says that the directory has more entries than one listing can hold. */
export type Listing = FileEntry[] & { readonly truncated: boolean };

/** The changes in a directory. Leaving a loop over it, or an `await using`, ends the watch. */
export interface Watch extends AsyncIterable<FileChange>, AsyncDisposable {
  close(): void;
}

type Owner = "/v1/sandboxes/{id}" | "/v1/volumes/{name}";

/** A failure has the `code` that `node:fs` would give, such as `ENOENT`. */
export class Files {
  readonly #connection: Connection;
  readonly #owner: Owner;
  readonly #path: { id: string; name: string };

  /** @internal */
  constructor(connection: Connection, owner: Owner, id: string) {
    this.#connection = connection;
    this.#owner = owner;
    this.#path = { id, name: id };
  }

  /** The file as UTF-8, with its line ends as they are. */
  async read(path: string, options?: FileOptions): Promise<string> {
    const bytes = await this.readBytes(path, options);
    if (!isUtf8(bytes)) throw new APIError(`${JSON.stringify(path)} is not UTF-8: use readBytes`, 400, "not_utf8");
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  }

  async readBytes(path: string, options?: FileOptions): Promise<Uint8Array> {
    const chunks = [];
    for await (const chunk of this.stream(path, options)) chunks.push(chunk);
    return Buffer.concat(chunks);
  }

  /** The file in pieces, for one that may be larger than memory. */
  stream(path: string, { user }: FileOptions = {}): AsyncGenerator<Uint8Array, void> {
    return this.#connection.download(`GET ${this.#owner}/files/raw`, { path: this.#path, query: { path, user } });
  }

  /** Writes text, bytes or a stream, and makes missing parents. */
  write(path: string, content: Content, options?: WriteOptions): Promise<void> {
    return this.#put(path, content, options);
  }

  async #put(path: string, content: Content | (() => Content), { mode, user }: WriteOptions = {}): Promise<void> {
    const query = { path, user, mode: mode?.toString(8) };
    await this.#connection.json(`PUT ${this.#owner}/files/raw`, { path: this.#path, query, content });
  }

  async list(path = ".", { recursive, user }: TreeOptions = {}): Promise<Listing> {
    const call = { path: this.#path, query: { path, list: true, recursive, user } };
    const { entries, truncated } = (await this.#connection.json(`GET ${this.#owner}/files`, call)) as FileListing;
    if (truncated) warn(`listed only the first ${entries.length} entries of ${JSON.stringify(path)}`);
    return Object.defineProperty(entries, "truncated", { value: truncated }) as Listing;
  }

  /** A link is described, not followed. */
  stat(path: string, { user }: FileOptions = {}): Promise<FileEntry> {
    return this.#connection.json(`GET ${this.#owner}/files/stat`, { path: this.#path, query: { path, user } });
  }

  exists(path: string, options?: FileOptions): Promise<boolean> {
    return isFound(this.stat(path, options), "ENOENT", "ENOTDIR");
  }

  /** Makes its parents too. It may exist already. */
  async mkdir(path: string, { user }: FileOptions = {}): Promise<void> {
    await this.#connection.json(`POST ${this.#owner}/files/mkdir`, { path: this.#path, body: { path, user }, isSafe: true });
  }

  /** `to` is the new path itself. A file there is replaced. */
  async move(from: string, to: string, { user }: FileOptions = {}): Promise<void> {
    await this.#connection.json(`POST ${this.#owner}/files/move`, { path: this.#path, body: { from, to, user } });
  }

  async remove(path: string, { recursive, user }: TreeOptions = {}): Promise<void> {
    await this.#connection.json(`DELETE ${this.#owner}/files`, { path: this.#path, query: { path, recursive, user } });
  }

  /** Copies a file of this machine to `path`, or lays a directory's contents over `path`. Modes are kept. */
  async upload(local: string, path: string, options: FileOptions = {}): Promise<void> {
    const stats = await stat(local);
    if (stats.isDirectory()) return this.uploadDirectory(local, path, options);
    await this.#put(path, () => readFile(local), { ...options, mode: stats.mode & 0o777 });
  }

  /** The reverse of `upload`. A link that would lead out of `local` is left out, with a warning. */
  async download(path: string, local: string, options: FileOptions = {}): Promise<void> {
    const { type, target_type, mode } = await this.stat(path, options);
    if ((target_type ?? type) === "dir") return this.downloadDirectory(path, local, options);
    await saveFile(this.stream(path, options), local, type === "file" ? (parseInt(mode, 8) & 0o755) | 0o600 : undefined);
  }

  // A volume has no routes for archives, so its directories go file by file, and without their links.
  protected async uploadDirectory(local: string, path: string, options: FileOptions): Promise<void> {
    await this.mkdir(path, options);
    for (const entry of await readdir(local, { withFileTypes: true })) {
      const source = join(local, entry.name);
      if (entry.isFile() || entry.isDirectory()) await this.upload(source, posix.join(path, entry.name), options);
      else warn(`left out ${source}, which is no plain file or directory`);
    }
  }

  protected async downloadDirectory(path: string, local: string, options: FileOptions): Promise<void> {
    const listing = await this.list(path, options);
    if (listing.truncated) throw new SandlotError(`${path} has too many entries: download it from a sandbox that mounts it`);
    await mkdir(local, { recursive: true });
    for (const { name, type } of listing) {
      const isPlain = (type === "file" || type === "dir") && basename(name) === name && name !== "..";
      if (isPlain) await this.download(posix.join(path, name), join(local, name), options);
      else warn(`left out ${JSON.stringify(name)}, which is no plain file or directory`);
    }
  }
}

/** A relative path starts in the sandbox's working directory, and `~` is the user's home. */
export class SandboxFiles extends Files {
  readonly #connection: Connection;
  readonly #path: { id: string };

  /** @internal */
  constructor(connection: Connection, id: string) {
    super(connection, "/v1/sandboxes/{id}", id);
    this.#connection = connection;
    this.#path = { id };
  }

  /** Lays a tar or tar.gz over a directory, which is made if it is missing. */
  async unpack(archive: Content | (() => Content), path: string, { user }: FileOptions = {}): Promise<void> {
    await this.#connection.json("PUT /v1/sandboxes/{id}/archive", { path: this.#path, query: { path, user }, content: archive });
  }

  /** No change after it has returned is missed. */
  async watch(path = ".", { recursive, user, signal }: TreeOptions & Abortable = {}): Promise<Watch> {
    const call = { path: this.#path, query: { path, recursive, user }, signal };
    const { events } = await this.#connection.begin("GET /v1/sandboxes/{id}/files/watch", call);
    return {
      async *[Symbol.asyncIterator]() {
        try {
          for (;;) {
            const next = await events.next();
            if (next.event === "change") yield next.data;
          }
        } catch (error) {
          signal?.throwIfAborted();
          if (!events.isClosed) throw error;
        } finally {
          events.close();
        }
      },
      close: () => events.close(),
      [Symbol.asyncDispose]: () => Promise.resolve(events.close()),
    };
  }

  protected override uploadDirectory(local: string, path: string, options: FileOptions): Promise<void> {
    return this.unpack(() => pack(local), path, options);
  }

  protected override downloadDirectory(path: string, local: string, { user }: FileOptions): Promise<void> {
    const call = { path: this.#path, query: { path, user, format: "tar" as const } };
    return unpack(this.#connection.download("GET /v1/sandboxes/{id}/archive", call), local);
  }
}
