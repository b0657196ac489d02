import { readFile } from "node:fs/promises";
import { existsSync } from "node:fs";
import { join } from "node:path";
import dockerignore from "@balena/dockerignore";
import type { Selection } from "./archives.js";

// The server knows these names.
export const PACKED_DOCKERFILE = ".sandlot-dockerfile";
const PACKED_SECRETS = ".sandlot-secrets";

export interface BuildSource {
  /** A directory of this machine, which `COPY` reads from. */
  context?: string;
  /** A file of this machine; the context's `Dockerfile` by default. */
  dockerfile?: string;
  /** In place of `dockerfile`. */
  dockerfileText?: string;
  /** By their ids, for `RUN --mount=type=secret`. */
  secrets?: Record<string, string | Uint8Array>;
}

/** What a build sends: the Dockerfile, the secrets, and the context less what its ignore file excludes. */
export async function selectContext({ context, dockerfile, dockerfileText, secrets }: BuildSource): Promise<Selection> {
  if (dockerfile !== undefined && dockerfileText !== undefined) throw new TypeError("give dockerfile or dockerfileText, not both");
  if (dockerfileText === undefined && context !== undefined) dockerfile ??= join(context, "Dockerfile");
  const recipe = dockerfile === undefined ? dockerfileText : await readFile(dockerfile);
  if (recipe === undefined) throw new TypeError("give a context, a dockerfile or dockerfileText");

  const ignoreFiles = [dockerfile && `${dockerfile}.dockerignore`, context !== undefined && join(context, ".dockerignore")];
  const ignoreFile = ignoreFiles.find((path) => path && existsSync(path));
  const rules = ignoreFile ? (await readFile(ignoreFile, "utf8")).replace(/^\uFEFF/, "") : "";
  const ignore = dockerignore.default({ ignorecase: false }).add(rules);

  const extras: Selection["extras"] = { [PACKED_DOCKERFILE]: recipe, [`${PACKED_DOCKERFILE}.dockerignore`]: rules };
  for (const [id, value] of Object.entries(secrets ?? {})) {
    if (["", ".", ".."].includes(id) || id.includes("/")) throw new TypeError(`${JSON.stringify(id)} cannot be the id of a secret`);
    extras[`${PACKED_SECRETS}/${id}`] = value;
  }
  return { extras, excludes: (name) => ignore.ignores(name), hasExceptions: /^\s*!/m.test(rules) };
}
