import { Buffer } from "node:buffer";
import type { OutputChunk } from "./schema.js";

/** A piece of a command's output. */
export interface Output {
  stream: "stdout" | "stderr";
  /** The exact bytes. */
  data: Uint8Array;
  /** The same as UTF-8. No character is split between pieces. */
  text: string;
  /** How many bytes before it the server no longer had. */
  skipped: number;
}

/** How far one stream has been read. A new connection repeats it from the start, and that part is dropped. */
export class OutputCursor {
  readonly #stream: Output["stream"];
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #delivered = 0;
  #received = 0;

  constructor(stream: Output["stream"]) {
    this.#stream = stream;
  }

  rewind(): void {
    this.#received = 0;
  }

  take(chunk: OutputChunk): Output[] {
    const bytes = Buffer.from(chunk.data, "base64");
    const start = this.#received + (chunk.skipped ?? 0);
    this.#received = start + bytes.length;
    if (this.#received <= this.#delivered) return [];
    const data = bytes.subarray(Math.max(this.#delivered - start, 0));
    const skipped = Math.max(start - this.#delivered, 0);
    this.#delivered = this.#received;
    return [{ stream: this.#stream, data, text: this.#decoder.decode(data, { stream: true }), skipped }];
  }

  /** What is left of a character that was cut off. */
  finish(): Output[] {
    const text = this.#decoder.decode();
    return text ? [{ stream: this.#stream, data: new Uint8Array(), text, skipped: 0 }] : [];
  }
}
