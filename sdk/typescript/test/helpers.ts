// Each other file here is a program that tests/test_sdk_typescript.py runs against a server, in an empty directory.

import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Command } from "sandlot";

export async function writeTree(directory: string, files: Record<string, string | Uint8Array>): Promise<void> {
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeFile(join(directory, name), content);
  }
}

export async function readUntil(command: Command, wanted: string): Promise<string> {
  let seen = "";
  for await (const { text } of command) {
    seen += text;
    if (seen.includes(wanted)) return seen;
  }
  throw new Error(`the output ended without ${wanted}: ${seen}`);
}

export const SERVE = "python3 -u -m http.server 8000";
