import { pack, readFile, saveFile } from "./archives.js";
import { type BuildSource, PACKED_DOCKERFILE, selectContext } from "./build-context.js";
import type { Abortable } from "./connection.js";
import { isFound } from "./errors.js";
import { Collection } from "./resource.js";
import type { QueryOf } from "./routes.js";
import type { OnText } from "./run.js";
import type { Image, ImageLog, Pruned, PruneImages, PullImage, RegistryLogin, StartCommand } from "./schema.js";

export interface JobOptions extends Abortable {
  /** Gets the job's progress, in whole lines. */
  onLog?: OnText;
}

export interface BuildOptions extends BuildSource, JobOptions, Pick<QueryOf<"POST /v1/images/build">, "target" | "size" | "no_cache"> {
  /** Values for `ARG`s. */
  args?: Record<string, string>;
}

/** Takes the events of a pull, an import, a build or a commit. */
export function untilResult<T>(onLog?: OnText) {
  return async (next: { event: "log"; data: ImageLog } | { event: "result"; data: T }): Promise<T | undefined> => {
    if (next.event === "log") await onLog?.(next.data.data);
    return next.event === "result" ? next.data : undefined;
  };
}

export class Images extends Collection {
  get(name: string): Promise<Image> {
    return this.connection.json("GET /v1/images/{name}", { path: { name } });
  }

  exists(name: string): Promise<boolean> {
    return isFound(this.get(name), "not_found");
  }

  async list(): Promise<Image[]> {
    return (await this.connection.json("GET /v1/images")).data;
  }

  /** A create pulls by itself. This pulls ahead, or updates a tag that has moved. */
  pull(name: string, { onLog, signal, ...options }: JobOptions & Pick<PullImage, "if_missing"> = {}): Promise<Image> {
    const call = { body: { ...options, name, stream: true }, signal, isSafe: true };
    return this.connection.follow("POST /v1/images/pull", call, untilResult<Image>(onLog));
  }

  /** Builds the directory `context` by its Dockerfile, the file `dockerfile`, or `dockerfileText`. */
  async build(name: string, options: BuildOptions): Promise<Image> {
    const { context, dockerfile, dockerfileText, secrets, args, onLog, signal, ...rest } = options;
    const selection = await selectContext({ context, dockerfile, dockerfileText, secrets });
    const has_secrets = Object.keys(secrets ?? {}).length > 0 || undefined;
    const query = { ...rest, name, dockerfile: PACKED_DOCKERFILE, args: JSON.stringify(args ?? {}), has_secrets, stream: true };
    const call = { query, content: () => pack(context, selection), signal };
    return this.connection.follow("POST /v1/images/build", call, untilResult<Image>(onLog));
  }

  /** Imports a file that is a `docker save` or OCI archive. `name` replaces its tags. */
  async load(archive: string, { name, onLog, signal }: JobOptions & { name?: string } = {}): Promise<Image[]> {
    const call = { query: { name, stream: true }, content: () => readFile(archive), signal };
    return (await this.connection.follow("POST /v1/images/import", call, untilResult<{ data: Image[] }>(onLog))).data;
  }

  /** Writes it to a file, as an OCI archive. */
  save(name: string, archive: string): Promise<void> {
    return saveFile(this.connection.download("GET /v1/images/{name}/archive", { path: { name } }), archive);
  }

  tag(name: string, newName: string): Promise<Image> {
    return this.connection.json("POST /v1/images/{name}/tag", { path: { name }, body: { name: newName } });
  }

  /** Has a command already running in each new sandbox of the image. */
  setStart(name: string, start: StartCommand): Promise<Image> {
    return this.connection.json("PUT /v1/images/{name}/start", { path: { name }, body: start });
  }

  async clearStart(name: string): Promise<void> {
    await this.connection.json("DELETE /v1/images/{name}/start", { path: { name }, isSafe: true });
  }

  async delete(name: string): Promise<void> {
    await this.connection.json("DELETE /v1/images/{name}", { path: { name } });
  }

  prune(options?: PruneImages): Promise<Pruned> {
    return this.connection.json("POST /v1/images/prune", { body: options });
  }

  async login(registry: string, login: RegistryLogin): Promise<void> {
    await this.connection.json("PUT /v1/registries/{name}", { path: { name: registry }, body: login });
  }

  async logout(registry: string): Promise<void> {
    await this.connection.json("DELETE /v1/registries/{name}", { path: { name: registry } });
  }
}
