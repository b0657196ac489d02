// BASE is the reference of a small image in the test's registry.

import assert from "node:assert/strict";
import { Client } from "sandlot";
import { writeTree } from "./helpers.ts";

let sentBytes = "";
const client = new Client({
  async fetch(url, init) {
    if (!(url as string).includes("/images/build")) return fetch(url, init);
    const body = Buffer.from(await new Response(init?.body).arrayBuffer());
    sentBytes = body.toString();
    return fetch(url, { ...init, body });
  },
});
const { images } = client;
const base = (await images.pull(process.env.BASE!)).name;

await writeTree("context", {
  Dockerfile: `FROM ${base}\nARG WORD\nCOPY . /app\nRUN --mount=type=secret,id=key echo $WORD $(wc -c </run/secrets/key) | tee /word`,
  ".dockerignore": "\uFEFF.env\r\nlogs\r\n!logs/keep\r\n",
  ".env": "private",
  "logs/drop": "private",
  "logs/keep": "kept",
});
let log = "";
await images.build("built", { context: "context", args: { WORD: "hi" }, secrets: { key: "12345" }, onLog: (lines) => (log += lines) });
assert.match(log, /hi 5\n/);
assert.ok(sentBytes.includes("kept") && !sentBytes.includes("private"));
await assert.rejects(images.build("broken", { dockerfileText: `FROM ${base}\nRUN exit 7` }), { name: "APIError", message: /7/ });
await assert.rejects(images.build("broken", { context: "missing" }), { code: "ENOENT" });
{
  await using sandbox = await client.sandboxes.create({ image: "built" });
  assert.equal((await sandbox.run("cat /word /app/logs/*")).stdout, "hi 5\nkept");
  assert.equal((await sandbox.commit("committed")).source, "built");
}

await images.tag("committed", "team/app:v1");
await images.save("team/app:v1", "out/app.tar");
assert.equal((await images.load("out/app.tar", { name: "loaded" })).length, 1);
for (const name of ["loaded", "team/app:v1", "committed", "built", base]) {
  assert.equal(await images.exists(name), true);
  await images.delete(name);
  assert.equal(await images.exists(name), false);
}
await images.prune();
assert.deepEqual((await images.list()).filter((image) => image.source !== "built_in"), []);
