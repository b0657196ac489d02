// Files and directories of this machine, as streams of bytes.

import { Buffer } from "node:buffer";
import { createReadStream, createWriteStream } from "node:fs";
import { lstat, mkdir, mkdtemp, readdir, readlink, rename, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { extract, Header, type HeaderData, Pax, type ReadEntry } from "tar";
import { SandlotError, warn } from "./errors.js";

const BLOCK_BYTES = 512;
const CHUNK_BYTES = 1 << 20;

type Chunks = AsyncGenerator<Uint8Array, void>;

export interface Selection {
  /** Files that are not on disk, by their names in the archive. */
  extras?: Record<string, string | Uint8Array>;
  excludes?: (name: string) => boolean;
  /** Something below an excluded directory may be included all the same. */
  hasExceptions?: boolean;
}

export async function* readFile(path: string, end?: number): Chunks {
  yield* createReadStream(path, { highWaterMark: CHUNK_BYTES, end }) as AsyncIterable<Buffer>;
}

/** The file takes the place of `path` only once it is whole. */
export async function saveFile(chunks: AsyncIterable<Uint8Array>, path: string, mode?: number): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  const beside = await mkdtemp(join(dirname(path), ".sandlot-download-"));
  try {
    await pipeline(chunks, createWriteStream(join(beside, "file"), { mode }));
    await rename(join(beside, "file"), path);
  } finally {
    await rm(beside, { recursive: true });
  }
}

/** A tar archive of the directory's contents. Links stay links, and hard links become copies. */
export async function* pack(directory: string | undefined, selection: Selection = {}): Chunks {
  for (const [path, content] of Object.entries(selection.extras ?? {})) {
    const bytes = Buffer.from(content);
    yield Buffer.concat([header({ path, type: "File", mode: 0o600, size: bytes.length }), bytes, padding(bytes.length)]);
  }
  if (directory !== undefined) yield* packBelow(directory, "", selection);
  yield Buffer.alloc(2 * BLOCK_BYTES);
}

async function* packBelow(directory: string, prefix: string, selection: Selection): Chunks {
  for (const name of (await readdir(directory)).sort()) {
    const [source, path] = [join(directory, name), prefix + name];
    const isIncluded = !selection.excludes?.(path);
    if (!isIncluded && !selection.hasExceptions) continue;
    const stats = await lstat(source);
    const common = { path, mode: stats.mode & 0o7777, mtime: stats.mtime };
    if (stats.isDirectory()) {
      if (isIncluded) yield header({ ...common, type: "Directory" });
      yield* packBelow(source, `${path}/`, selection);
    } else if (isIncluded && stats.isSymbolicLink()) {
      yield header({ ...common, type: "SymbolicLink", linkpath: await readlink(source) });
    } else if (isIncluded && stats.isFile()) {
      yield header({ ...common, type: "File", size: stats.size });
      if (stats.size > 0) yield* packContent(source, stats.size);
    }
  }
}

async function* packContent(source: string, size: number): Chunks {
  let left = size;
  for await (const chunk of readFile(source, size - 1)) {
    left -= chunk.length;
    yield left ? chunk : Buffer.concat([chunk, padding(size)]);
  }
  if (left) throw new SandlotError(`${source} shrank while it was being read`);
}

function header(fields: HeaderData): Buffer {
  const all = { size: 0, uid: 0, gid: 0, mtime: new Date(0), ...fields };
  const block = Buffer.alloc(BLOCK_BYTES);
  const needsPax = new Header(all).encode(block);
  return needsPax ? Buffer.concat([new Pax(all).encode(), block]) : block;
}

function padding(size: number): Buffer {
  return Buffer.alloc((BLOCK_BYTES - (size % BLOCK_BYTES)) % BLOCK_BYTES);
}

/** The archive is a sandbox's, so nothing in it may reach or point outside the directory, or be setuid. */
export async function unpack(chunks: AsyncIterable<Uint8Array>, directory: string): Promise<void> {
  function isKept(entry: ReadEntry): boolean {
    entry.mode = (entry.mode ?? 0) & 0o755;
    const target = entry.linkpath ?? "";
    // A `..` counts only at the start, since a later one could follow another link.
    const climbsLate = target.replace(/^(\.\.?(\/+|$))*/, "").split("/").includes("..");
    const leadsOut = climbsLate || posix.isAbsolute(target) || posix.join(posix.dirname(entry.path), target).split("/")[0] === "..";
    if (leadsOut) warn(`left out the link ${JSON.stringify(entry.path)}, which leads out of ${directory}`);
    return !leadsOut;
  }
  await mkdir(directory, { recursive: true });
  // By way of a file, so that a download that is cut off changes nothing.
  const scratch = await mkdtemp(join(tmpdir(), "sandlot-download-"));
  try {
    const file = join(scratch, "archive");
    await pipeline(chunks, createWriteStream(file));
    const filter = (_: string, entry: unknown) => isKept(entry as ReadEntry);
    await extract({ file, cwd: directory, strict: true, preserveOwner: false, filter });
  } finally {
    await rm(scratch, { recursive: true });
  }
}
