// Runs the MCP conformance tool, on Node 20 too. The tool imports `globSync` from `fs`, which came with Node 22 and
// which its server scenarios never call.

import fs from "node:fs";
import { register } from "node:module";

/** @param {string} source */
const inline = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

if (!("globSync" in fs)) {
  const padded = inline('export * from "node:fs"; export { default } from "node:fs"; export let globSync;');
  register(inline(`export const resolve = (name, context, next) => next(name === "fs" ? "${padded}" : name, context);`));
}
await import(import.meta.resolve("@modelcontextprotocol/conformance/dist/index.js"));
