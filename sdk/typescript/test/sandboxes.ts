import assert from "node:assert/strict";
import { inspect } from "node:util";
import { Client, Sandbox } from "sandlot";
import { readUntil, SERVE } from "./helpers.ts";

const client = new Client();
{
  const labels = { task: "a,b" };
  await using db = await Sandbox.create({ labels, group: "shop", hostnames: ["db"], network: { default: "deny" } });
  assert.ok(!inspect(db, { depth: null }).includes(process.env.SANDLOT_API_KEY!));
  await db.files.write("page", "first");
  await readUntil(await db.start(SERVE), "Serving");

  await using app = await Sandbox.create({ labels: { task: "a" }, group: "shop" });
  assert.deepEqual((await client.sandboxes.list({ labels })).map((each) => each.id), [db.id]);
  assert.deepEqual((await client.groups.get("shop")).map((each) => each.id), [db.id, app.id]);
  const copies = await client.groups.fork("shop", "trial");
  await db.files.write("page", "second");
  assert.equal((await copies[1].run("curl -s db:8000/page")).stdout, "first");
  await client.groups.delete("trial");
  assert.deepEqual((await client.groups.list()).map((each) => each.name), ["shop"]);

  await using children = await db.fork(2);
  const pages = await Promise.all(children.map((child) => child.run("curl -s localhost:8000/page")));
  assert.deepEqual(pages.map((page) => page.stdout), ["second", "second"]);

  const preview = await db.ports.expose(8000, { private: true });
  assert.deepEqual(await db.ports.list(), [preview]);
  assert.ok((await db.ports.link(8000)).url.startsWith(preview.url));
  await db.ports.close(8000);
  assert.deepEqual(await db.ports.list(), []);

  await db.network.set({ allow: ["allowed.test"] });
  assert.deepEqual((await db.network.get()).allow, ["allowed.test"]);
  await db.run("getent hosts refused.test");
  assert.equal((await db.network.log({ verdict: "refused" }))[0]?.name, "refused.test");

  const snapshot = await db.snapshot("second");
  await db.files.write("page", "third");
  await db.restore(snapshot.id);
  await db.pause();
  assert.equal((await Sandbox.get(db.id)).info.status, "paused");
  await db.resume();
  assert.equal(await db.files.read("page"), "second");
  assert.deepEqual(await client.snapshots.list({ sandbox_id: db.id }), [await client.snapshots.get(snapshot.id)]);
  await client.snapshots.delete(snapshot.id);

  const deadline = Date.parse(app.info.expires_at!);
  await app.extend(60);
  assert.equal(Date.parse((await app.refresh()).expires_at!) - deadline, 60_000);
  assert.ok((await app.metrics()).memory_bytes > 0);
}
assert.deepEqual(await client.sandboxes.list(), []);
await assert.rejects(Sandbox.get("a/../b"), { code: "sandbox_not_found" });
await assert.rejects(Sandbox.get(".."), TypeError);
