import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { Client, type Files } from "sandlot";
import { writeTree } from "./helpers.ts";

const client = new Client();
const volume = await client.volumes.create("sdk");
const blob = randomBytes(3 << 20);
const long = `${"深".repeat(60)}/${"n".repeat(150)}`;
await writeTree("tree", { "a/b.txt": "b", empty: "", blob, [long]: "long", "run.sh": "echo ran" });
await fs.chmod("tree/run.sh", 0o755);

async function check(files: Files, copy: string): Promise<void> {
  const name = "deep/a b+c&d%20雪?.txt";
  await files.write(name, "\uFEFFone\r\n", { mode: 0o640 });
  assert.equal(await files.read(name), "\uFEFFone\r\n");
  assert.equal((await files.stat(name)).mode, "0640");
  await files.move(name, "deep/moved");
  assert.deepEqual([await files.exists(name), await files.exists("deep/moved")], [false, true]);
  await files.mkdir("deep/er");
  assert.deepEqual((await files.list("deep")).map((entry) => entry.name), ["er", "moved"]);

  await assert.rejects(files.read("missing"), { code: "ENOENT", apiCode: "file_not_found", requestId: /./ });
  await assert.rejects(files.read("deep"), { code: "EISDIR" });
  await assert.rejects(files.remove("deep"), { code: "ENOTEMPTY" });
  await files.remove("deep", { recursive: true });

  for (const content of [blob, new Blob([blob]), createReadStream("tree/blob"), new Blob([blob]).stream()]) {
    await files.write("blob", content);
    assert.ok(blob.equals(await files.readBytes("blob")));
  }
  await assert.rejects(files.read("blob"), { code: "not_utf8" });
  await assert.rejects(files.write("blob", createReadStream("missing")), { code: "ENOENT", syscall: "open" });
  assert.equal((await files.stat("blob")).size_bytes, blob.length);

  await files.upload("tree", "tree");
  await files.download("tree", copy);
  assert.deepEqual((await fs.readdir(copy, { recursive: true })).sort(), (await fs.readdir("tree", { recursive: true })).sort());
  assert.ok(blob.equals(await fs.readFile(`${copy}/blob`)));
  assert.equal((await fs.stat(`${copy}/run.sh`)).mode & 0o700, 0o700);
}

await check(volume.files, "from-volume");
{
  await using sandbox = await client.sandboxes.create({ volumes: [{ name: volume.name, path: "/data" }] });
  await check(sandbox.files, "from-sandbox");
  assert.equal((await sandbox.run("/data/tree/run.sh; tree/run.sh")).stdout, "ran\nran\n");
  await assert.rejects(sandbox.files.write("/etc/mine", "x"), { code: "EACCES" });
  await assert.rejects(sandbox.files.upload("tree/blob", "/etc/mine"), { code: "EACCES" });
  await sandbox.files.write("/etc/mine", "x", { user: "root" });

  await sandbox.run("mkdir odd; cd odd; touch file; chmod 4755 file; ln -s file in; ln -s /etc abs; ln -s ../.. up; ln -s in/.. late", { check: true });
  await sandbox.files.download("odd", "odd");
  assert.deepEqual((await fs.readdir("odd")).sort(), ["file", "in"]);
  assert.equal((await fs.stat("odd/in")).mode & 0o7000, 0);
  await sandbox.files.upload("odd", "back");
  assert.equal((await sandbox.files.stat("back/in")).target, "file");
  await assert.rejects(sandbox.files.download("odd", "tree/blob"), { code: /^E(EXIST|NOTDIR)$/ });

  await using watch = await sandbox.files.watch("odd");
  await sandbox.files.remove("odd/file");
  const changes = [];
  for await (const change of watch) {
    changes.push(change);
    if (change.type === "remove") watch.close();
  }
  assert.deepEqual(changes.at(-1), { type: "remove", name: "file" });
}
assert.deepEqual((await client.volumes.list()).map((each) => each.id), [volume.id]);
await client.volumes.delete("sdk");
await assert.rejects(client.volumes.get("sdk"), { status: 404 });
