// A sandbox's way out, and the ways in.

import { SandboxPart } from "./resource.js";
import type { CreateLink, ExposePort, NetworkLogEntry, NetworkPolicy, NetworkVerdict, Preview, PreviewLink } from "./schema.js";

export class Network extends SandboxPart {
  get(): Promise<NetworkPolicy> {
    return this.connection.json("GET /v1/sandboxes/{id}/network", { path: this.path });
  }

  /** Replaces the rules, and cuts the connections that they forbid. Secrets stay, unless `secrets` is given. */
  set(policy: NetworkPolicy): Promise<NetworkPolicy> {
    return this.connection.json("PUT /v1/sandboxes/{id}/network", { path: this.path, body: policy });
  }

  /** Its connections and unanswered look-ups. */
  async log(query?: { verdict?: NetworkVerdict }): Promise<NetworkLogEntry[]> {
    return (await this.connection.json("GET /v1/sandboxes/{id}/network/log", { path: this.path, query })).data;
  }
}

/** Previews: ports that are published at addresses of their own. */
export class Ports extends SandboxPart {
  /** Anyone with its `url` can use it, unless it is `private`. */
  expose(port: number, options?: Omit<ExposePort, "port">): Promise<Preview> {
    return this.connection.json("POST /v1/sandboxes/{id}/ports", { path: this.path, body: { ...options, port }, isSafe: true });
  }

  /** A URL that opens a private preview for a while. */
  link(port: number, body?: CreateLink): Promise<PreviewLink> {
    return this.connection.json("POST /v1/sandboxes/{id}/ports/{port}/links", { path: { ...this.path, port }, body, isSafe: true });
  }

  async close(port: number): Promise<void> {
    await this.connection.json("DELETE /v1/sandboxes/{id}/ports/{port}", { path: { ...this.path, port } });
  }

  async list(): Promise<Preview[]> {
    return (await this.connection.json("GET /v1/sandboxes/{id}/ports", { path: this.path })).data;
  }
}
