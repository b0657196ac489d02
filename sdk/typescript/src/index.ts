/// <reference lib="esnext.disposable" preserve="true" />

export { Client, type Groups, type Snapshots } from "./client.js";
export { Command, type Result } from "./command.js";
export type { Content } from "./connection.js";
export { APIError, CommandError, CommandLostError, SandlotError, UnreachableError } from "./errors.js";
export type { FileOptions, Files, Listing, SandboxFiles, TreeOptions, Watch, WriteOptions } from "./files.js";
export type { BuildOptions, Images, JobOptions } from "./images.js";
export type { Cell, CodeOptions, Contexts } from "./interpreter.js";
export { type DataServer, LocalSandbox, type LocalSandboxes } from "./local.js";
export type { Network, Ports } from "./network.js";
export type { Output } from "./output.js";
export type { DisposableList } from "./resource.js";
export type { CommandLine, CommandOptions, RunOptions, StartOptions } from "./run.js";
export { Sandbox, type Sandboxes, type SandboxFilter } from "./sandbox.js";
/** The API's requests and replies. */
export type * as types from "./schema.js";
export type { ClientOptions } from "./settings.js";
export { Volume, type Volumes } from "./volumes.js";
