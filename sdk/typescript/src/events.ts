import { createParser, type EventSourceMessage } from "eventsource-parser";
import { errorOfEvent, UnreachableError } from "./errors.js";
import type { ErrorBody } from "./schema.js";

/** The server-sent events of one reply. It never ends well by itself: its reader leaves at the last event. */
export class EventStream<Event> implements Disposable {
  readonly #url: string;
  readonly #chunks: AsyncIterator<Uint8Array, void>;
  readonly #hangUp: AbortController;
  readonly #decoder = new TextDecoder();
  readonly #unread: EventSourceMessage[] = [];
  readonly #parser = createParser({ onEvent: (event) => this.#unread.push(event) });
  #endRead?: () => void;

  constructor(url: string, chunks: AsyncIterator<Uint8Array, void>, hangUp: AbortController) {
    this.#url = url;
    this.#chunks = chunks;
    this.#hangUp = hangUp;
    hangUp.signal.addEventListener("abort", () => this.#endRead?.());
  }

  get isClosed(): boolean {
    return this.#hangUp.signal.aborted;
  }

  async next(): Promise<Event> {
    for (;;) {
      const message = this.#unread.shift();
      if (message) {
        const data: unknown = JSON.parse(message.data);
        if (message.event === "error") throw errorOfEvent(data as ErrorBody);
        return { event: message.event, data } as Event;
      }
      const { done, value } = await this.#read();
      if (done) throw new UnreachableError(this.#url, new Error("it hung up before the end of a stream"));
      this.#parser.feed(this.#decoder.decode(value, { stream: true }));
    }
  }

  /** After the last event. Reading to the end lets the connection be used again. */
  async finish(): Promise<void> {
    await this.#read().catch(() => {});
  }

  /** Node's `fetch` can leave a read unsettled after an abort, so a hang-up ends it here. */
  #read(): Promise<IteratorResult<Uint8Array, void>> {
    return new Promise((resolve, reject) => {
      this.#endRead = () => resolve({ done: true, value: undefined });
      if (this.isClosed) this.#endRead();
      else this.#chunks.next().then(resolve, reject);
    });
  }

  close(): void {
    this.#hangUp.abort();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
