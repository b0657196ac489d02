// Calls to one server.

import { errorOfReply, parseJson, SandlotError, UnreachableError } from "./errors.js";
import { EventStream } from "./events.js";
import { retrying } from "./retries.js";
import type { BodyOf, EventOf, ItemOf, PathOf, QueryOf, ReplyOf, Route } from "./routes.js";
import { type ClientOptions, findSettings } from "./settings.js";

const DEFAULT_MAX_WAIT_MS = 900_000;
const PAGE_SIZE = 100;

/** Servers that are known to exist, and so are given the time to restart. */
const answered = new Set<string>();

/** A stream cannot be read twice, so a call that sends one is never repeated. */
export type Content = string | Uint8Array | ArrayBuffer | Blob | AsyncIterable<Uint8Array>;

export interface Abortable {
  signal?: AbortSignal;
}

interface Sending extends Abortable {
  body?: unknown;
  /** Bare bytes, in place of `body`. A function gives them anew for each try. */
  content?: Content | (() => Content);
  /** The `Idempotency-Key`. */
  key?: string;
  /** It may be repeated even if it has taken effect. So may any GET, any PUT and any call with a key. */
  isSafe?: boolean;
}

export interface Call<R extends Route> extends Sending {
  path?: PathOf<R>;
  query?: QueryOf<R>;
  body?: BodyOf<R>;
}

interface Begun<Event> {
  events: EventStream<Event>;
  start: Extract<Event, { event: "start" }>;
}

/** A route, or else a URL that the server has signed, which gets no key. */
type Target = Route | `${"GET" | "PUT"} ${string}`;
type AnyCall = Sending & { path?: unknown; query?: unknown };

export class Connection {
  readonly url: string;
  readonly project?: string;
  readonly #apiKey?: string;
  readonly #maxWaitMs: number;
  readonly #fetch?: typeof fetch;

  constructor(options: ClientOptions = {}) {
    ({ url: this.url, apiKey: this.#apiKey, project: this.project } = findSettings(options));
    this.#maxWaitMs = options.maxWaitMs ?? DEFAULT_MAX_WAIT_MS;
    this.#fetch = options.fetch;
  }

  async json<R extends Route>(route: R, call: Call<R> = {}): Promise<ReplyOf<R>> {
    const text = await this.retry(route, call, async () => this.#reach((await this.#send(route, call)).text()));
    const reply = parseJson(text);
    if (reply === undefined) throw new SandlotError(`${this.url} did not answer in JSON; is it Sandlot?`);
    return reply as ReplyOf<R>;
  }

  /** Every item of a paged list. */
  async pages<R extends Route>(route: R, query: QueryOf<R>): Promise<ItemOf<R>[]> {
    const found: ItemOf<R>[] = [];
    let cursor: string | null = null;
    do {
      const call = { query: { ...query, limit: PAGE_SIZE, starting_after: cursor } } as Call<R>;
      const page = (await this.json(route, call)) as unknown as { data: ItemOf<R>[]; next_cursor: string | null };
      found.push(...page.data);
      cursor = page.next_cursor;
    } while (cursor);
    return found;
  }

  download<R extends Route>(route: R, call: Call<R>): AsyncGenerator<Uint8Array, void> {
    return this.#download(route, call);
  }

  downloadSigned(url: string): AsyncGenerator<Uint8Array, void> {
    return this.#download(`GET ${url}`, {});
  }

  async uploadSigned(url: string, content: () => Content): Promise<void> {
    const target = `PUT ${url}` as const;
    await this.retry(target, {}, async () => this.#reach((await this.#send(target, { content })).text()));
  }

  /** One try at a stream. */
  async events<R extends Route>(route: R, call: Call<R>): Promise<EventStream<EventOf<R>>> {
    const hangUp = new AbortController();
    call.signal?.addEventListener("abort", () => hangUp.abort(), { signal: hangUp.signal });
    if (call.signal?.aborted) hangUp.abort();
    try {
      const response = await this.#send(route, { ...call, signal: hangUp.signal });
      return new EventStream(this.url, this.#read(response), hangUp);
    } catch (error) {
      hangUp.abort();
      throw error;
    }
  }

  /** Opens a stream that begins with `start`, and reads that. */
  begin<R extends Route>(route: R, call: Call<R>, signal = call.signal): Promise<Begun<EventOf<R>>> {
    return this.retry(route, { ...call, signal }, async () => {
      const events = await this.events(route, call);
      try {
        return { events, start: (await events.next()) as Begun<EventOf<R>>["start"] };
      } catch (error) {
        events.close();
        throw error;
      }
    });
  }

  /** Gives `take` each event of a stream, until it returns the outcome. */
  follow<R extends Route, T>(route: R, call: Call<R>, take: (event: EventOf<R>) => Promise<T | undefined>): Promise<T> {
    // Kept apart, because what a user's callback throws must never cause a retry.
    const attempt = async (): Promise<{ outcome: T } | { thrown: unknown }> => {
      using events = await this.events(route, call);
      for (;;) {
        const taken = await take(await events.next()).then((outcome) => ({ outcome }), (thrown: unknown) => ({ thrown }));
        if ("thrown" in taken) return taken;
        if (taken.outcome === undefined) continue;
        await events.finish();
        return { outcome: taken.outcome };
      }
    };
    return this.retry(route, call, attempt).then((ended) => {
      if ("thrown" in ended) throw ended.thrown;
      return ended.outcome;
    });
  }

  retry<T>(target: Target, { content, key, isSafe, signal }: Sending, attempt: () => Promise<T>): Promise<T> {
    return retrying(attempt, {
      maxWaitMs: isStream(content) ? 0 : this.#maxWaitMs,
      isSafe: isSafe || key !== undefined || /^(GET|PUT) /.test(target),
      hasAnswered: answered.has(this.url),
      signal,
    });
  }

  async *#download(target: Target, call: AnyCall): AsyncGenerator<Uint8Array, void> {
    yield* this.#read(await this.retry(target, call, () => this.#send(target, call)));
  }

  async *#read({ body }: Response): AsyncGenerator<Uint8Array, void> {
    try {
      yield* (body ?? []) as AsyncIterable<Uint8Array>;
    } catch (cause) {
      throw new UnreachableError(this.url, cause);
    }
  }

  #reach<T>(step: Promise<T>): Promise<T> {
    return step.catch((cause: unknown) => Promise.reject(new UnreachableError(this.url, cause)));
  }

  /** One try. */
  async #send(target: Target, { path, query, body, content, key, signal }: AnyCall): Promise<Response> {
    const [method, address] = target.split(" ") as [string, string];
    const isOwn = address.startsWith("/");
    const headers = new Headers();
    if (isOwn && this.#apiKey) headers.set("authorization", `Bearer ${this.#apiKey}`);
    if (key) headers.set("idempotency-key", key);
    if (body) headers.set("content-type", "application/json");
    const payload = body ? JSON.stringify(body) : typeof content === "function" ? content() : content;
    // A failure to read the content is the caller's own, which `fetch` would report as the network's.
    let unreadable: { error: unknown } | undefined;
    const sent = (this.#fetch ?? fetch)(isOwn ? this.url + fill(address, path, query) : address, {
      method,
      headers,
      body: isStream(payload) ? readableOf(payload, (error) => (unreadable = { error })) : payload,
      duplex: "half",
      // Node otherwise keeps a copy of a streamed body, in case it must be sent again.
      redirect: "error",
      signal,
    });
    const response = await this.#reach(sent).finally(() => {
      if (unreadable) throw unreadable.error;
    });
    answered.add(this.url);
    if (!response.ok) throw errorOfReply(response, await this.#reach(response.text()));
    return response;
  }
}

function isStream(content: unknown): content is AsyncIterable<Uint8Array> {
  return typeof content === "object" && content !== null && Symbol.asyncIterator in content;
}

function readableOf(source: AsyncIterable<Uint8Array>, onError: (error: unknown) => void): ReadableStream<Uint8Array> {
  const chunks: AsyncIterator<Uint8Array, unknown> = source[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const next = await chunks.next().catch((error: unknown) => {
        onError(error);
        throw error;
      });
      if (next.done) controller.close();
      else controller.enqueue(next.value);
    },
    cancel: async () => void (await chunks.return?.()),
  });
}

/** Each parameter stays one part of the path, whatever it holds. */
function fill(pattern: string, path: unknown, query: unknown): string {
  const filled = pattern.replace(/\{(\w+)\}/g, (_, name: string) => {
    const value = String((path as Record<string, string | number>)[name] ?? "");
    if (["", ".", ".."].includes(value)) throw new TypeError(`${JSON.stringify(value)} is not a name or an id`);
    return encodeURIComponent(value);
  });
  const given = Object.entries(query ?? {}).filter(([, value]) => value !== undefined && value !== null);
  return given.length ? `${filled}?${new URLSearchParams(given as [string, string][]).toString()}` : filled;
}
