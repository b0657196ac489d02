// The client, and its collections of snapshots and groups.

import { randomUUID } from "node:crypto";
import { Connection } from "./connection.js";
import { Images } from "./images.js";
import { LocalSandboxes } from "./local.js";
import { Collection, type DisposableList } from "./resource.js";
import { type Sandbox, Sandboxes, sandboxList } from "./sandbox.js";
import type { ForkGroup, Group, Snapshot } from "./schema.js";
import type { ClientOptions } from "./settings.js";
import { Volumes } from "./volumes.js";

/** One server, key and project. What is not given is found as the CLI finds it. It needs no closing. */
export class Client {
  readonly url: string;
  readonly sandboxes: Sandboxes;
  readonly snapshots: Snapshots;
  readonly groups: Groups;
  readonly images: Images;
  readonly volumes: Volumes;
  readonly local: LocalSandboxes;

  constructor(options?: ClientOptions) {
    const connection = new Connection(options);
    this.url = connection.url;
    this.sandboxes = new Sandboxes(connection);
    this.snapshots = new Snapshots(connection);
    this.groups = new Groups(connection);
    this.images = new Images(connection);
    this.volumes = new Volumes(connection);
    this.local = new LocalSandboxes(connection);
  }
}

/** `Sandbox.snapshot` takes one. */
export class Snapshots extends Collection {
  get(id: string): Promise<Snapshot> {
    return this.connection.json("GET /v1/snapshots/{id}", { path: { id } });
  }

  async delete(id: string): Promise<void> {
    await this.connection.json("DELETE /v1/snapshots/{id}", { path: { id } });
  }

  list(filter: { sandbox_id?: string } = {}): Promise<Snapshot[]> {
    return this.connection.pages("GET /v1/snapshots", filter);
  }
}

/** Sandboxes that reach each other by name. One joins with `create({ group, hostnames })`. */
export class Groups extends Collection {
  readonly #query = { project_id: this.connection.project };

  /** Its members, oldest first. */
  async get(name: string): Promise<DisposableList<Sandbox>> {
    const group = await this.connection.json("GET /v1/groups/{name}", { path: { name }, query: this.#query });
    return sandboxList(this.connection, group.sandboxes);
  }

  /** Copies all its members at one instant, into a group of their own. */
  async fork(name: string, newName: string, options?: Omit<ForkGroup, "name">): Promise<DisposableList<Sandbox>> {
    const call = { path: { name }, query: this.#query, body: { ...options, name: newName }, key: randomUUID() };
    return sandboxList(this.connection, (await this.connection.json("POST /v1/groups/{name}/fork", call)).data);
  }

  /** Destroys every member. */
  async delete(name: string): Promise<void> {
    await this.connection.json("DELETE /v1/groups/{name}", { path: { name }, query: this.#query });
  }

  list(): Promise<Group[]> {
    return this.connection.pages("GET /v1/groups", this.#query);
  }
}
