// The key's account may have two sandboxes.

import assert from "node:assert/strict";
import { APIError, Client, UnreachableError } from "sandlot";

/** Each in turn spoils one reply of the real server. */
const faults: ((reply: Response) => Promise<Response>)[] = [];
const client = new Client({ fetch: async (url, init) => fetch(url, init).then(faults.shift()) });

const lose = (reply: Response) => reply.body!.cancel().then(() => Promise.reject(new TypeError("lost")));

/** Ends a stream halfway through its second event of output. */
async function cut(reply: Response): Promise<Response> {
  let text = "";
  for await (const chunk of reply.body as AsyncIterable<Uint8Array>) {
    text += Buffer.from(chunk).toString();
    const kept = /^.*?event: stdout.*?event: stdout\ndata/s.exec(text);
    if (kept) return new Response(kept[0]);
  }
  throw new Error(`too few events: ${text}`);
}

faults.push(lose);
await using sandbox = await client.sandboxes.create();
assert.equal((await client.sandboxes.list()).length, 1);

faults.push(lose);
assert.equal((await sandbox.run("echo once >>count; cat count")).stdout, "once\n");

let streamed = "";
faults.push(cut);
const result = await sandbox.run("printf 'a\\xe9'; sleep 0.3; printf '\\x9b\\xaab'; echo c >&2", { onStdout: (text) => (streamed += text) });
assert.deepEqual([result.stdout, streamed, result.stderr], ["a雪b", "a雪b", "c\n"]);

// An extension has no key, so it is not repeated.
const deadline = Date.parse(sandbox.info.expires_at!);
faults.push(lose);
await assert.rejects(sandbox.extend(60), UnreachableError);
assert.equal(Date.parse((await sandbox.refresh()).expires_at!) - deadline, 60_000);

// Nor is a cell, whatever its callback throws.
const onStdout = () => Promise.reject(new APIError("another call's", 429, "rate_limited"));
await assert.rejects(sandbox.runCode("echo cell | tee -a count", { language: "bash", onStdout }), /another call's/);
assert.equal(await sandbox.files.read("count"), "once\ncell\n");

faults.push(lose);
const [child] = await sandbox.fork();
await assert.rejects(new Client({ maxWaitMs: 0 }).sandboxes.create(), { code: "rate_limited", message: /max_sandboxes/ });
faults.push(async (reply) => {
  assert.equal(reply.status, 429);
  await child.destroy();
  return reply;
});
await using admitted = await client.sandboxes.create();
assert.deepEqual((await client.sandboxes.list()).map((each) => each.id), [admitted.id, sandbox.id]);
assert.equal(faults.length, 0);
