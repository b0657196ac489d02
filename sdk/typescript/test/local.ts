import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { Client } from "sandlot";
import { writeTree } from "./helpers.ts";

const client = new Client();
const servers = ["filesystem", "localmemory"];
await assert.rejects(client.local.acquire(["no-such-server"]), { status: 422, message: /server_names/ });
await client.local.prepare({ server_names: servers });
{
  await using local = await client.local.acquire(servers);
  await (await local.sandbox()).network.set({ default: "deny" });
  await writeTree("task", { "in/note": "hello" });
  await local.initialize("task");
  await assert.rejects(local.initialize("missing"), { code: "ENOENT" });

  await using copies = await local.fork();
  const copy = copies[0];
  const params = { name: "write_file", arguments: { path: "/data/out", content: "done" } };
  const reply = await fetch(copy.urls.filesystem, {
    method: "POST",
    headers: { "content-type": "application/json", accept: "application/json, text/event-stream" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params }),
  });
  assert.match(await reply.text(), /"result"/);
  assert.deepEqual((await copy.toolCalls()).map((call) => call.tool), ["write_file"]);
  await copy.dump("dump");
  assert.deepEqual([await readFile("dump/in/note", "utf8"), await readFile("dump/out", "utf8")], ["hello", "done"]);
  assert.match(await copy.serverLog("filesystem"), /stdio/);
  await copy.reset();
  assert.deepEqual(await (await client.local.get(copy.id)).toolCalls(), []);
}
assert.deepEqual(await client.local.list(), []);
