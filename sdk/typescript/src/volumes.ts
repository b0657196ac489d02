// Storage that outlives sandboxes.

import type { Connection } from "./connection.js";
import { APIError } from "./errors.js";
import { Files } from "./files.js";
import { Collection } from "./resource.js";
import type * as types from "./schema.js";

/** Mount it with `Sandbox.create({ volumes: [{ name, path: "/data" }] })`. `files` needs no sandbox. */
export class Volume {
  readonly id: string;
  readonly name: string;
  readonly info: types.Volume;
  readonly files: Files;
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection, info: types.Volume) {
    this.id = info.id;
    this.name = info.name;
    this.info = info;
    this.files = new Files(connection, "/v1/volumes/{name}", info.id);
    this.#connection = connection;
  }

  /** Deletes it and its files. No sandbox may have it mounted. */
  async delete(): Promise<void> {
    await this.#connection.json("DELETE /v1/volumes/{name}", { path: { name: this.id } });
  }
}

export class Volumes extends Collection {
  async create(name: string, options?: Omit<types.CreateVolume, "name">): Promise<Volume> {
    const body = { ...options, name, project_id: options?.project_id ?? this.connection.project };
    return new Volume(this.connection, await this.connection.json("POST /v1/volumes", { body }));
  }

  /** By its name or id. */
  async get(name: string): Promise<Volume> {
    const { project } = this.connection;
    // In a route, a name means a volume of the key's own project.
    if (project && !name.startsWith("vol_")) {
      const found = (await this.list()).find((volume) => volume.name === name);
      if (!found) throw new APIError(`the project ${project} has no volume ${JSON.stringify(name)}`, 404, "not_found");
      name = found.id;
    }
    return new Volume(this.connection, await this.connection.json("GET /v1/volumes/{name}", { path: { name } }));
  }

  async delete(name: string): Promise<void> {
    await (await this.get(name)).delete();
  }

  async list(): Promise<Volume[]> {
    const found = await this.connection.pages("GET /v1/volumes", { project_id: this.connection.project });
    return found.map((info) => new Volume(this.connection, info));
  }
}
