// Starting a command, and running one to its end.

import { Buffer, isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { Command, type Result, resultOf } from "./command.js";
import type { Abortable, Connection } from "./connection.js";
import { APIError } from "./errors.js";
import type { ExecRequest } from "./schema.js";

const EXEC = "POST /v1/sandboxes/{id}/exec";
/** The server's limit. */
const MAX_COMMAND_BYTES = 1536 << 10;
const DEFAULT_MAX_OUTPUT_BYTES = 64 << 20;

/** A shell command line, or a program and arguments that no shell parses. */
export type CommandLine = string | readonly string[];
/** A promise that it returns is awaited before the next piece. */
export type OnText = (text: string) => unknown;

export interface CommandOptions extends Pick<ExecRequest, "cwd" | "env" | "user"> {
  /** Then all its processes are killed: 1000 to 86400000. There is no limit by default. */
  timeout_ms?: number;
  /** Up to 64 MiB. For more, use `open_stdin` and `write`. */
  stdin?: string | Uint8Array;
}

export interface StartOptions extends CommandOptions {
  /** Leaves the input open for `write`. */
  open_stdin?: boolean;
}

export interface RunOptions extends CommandOptions, Abortable {
  /** Throws a `CommandError` unless it exits with 0. */
  check?: boolean;
  onStdout?: OnText;
  onStderr?: OnText;
  /** Of a stream with more bytes than this, 64 MiB by default, the result has the first and last 512 KiB. */
  maxOutput?: number;
}

export async function launch(
  connection: Connection,
  id: string,
  command: CommandLine,
  { stdin, signal, ...options }: StartOptions & Abortable & { stream: boolean },
): Promise<Command> {
  if (typeof command === "string" && Buffer.byteLength(command) > MAX_COMMAND_BYTES) {
    const script = `/tmp/.sandlot-command-${randomUUID()}`;
    const query = { path: script, mode: "600", user: options.user ?? undefined };
    await connection.json("PUT /v1/sandboxes/{id}/files/raw", { path: { id }, query, content: `rm -f ${script}; ${command}` });
    command = `. ${script}`;
  }
  const body: ExecRequest = {
    ...options,
    ...(typeof command === "string" ? { command } : { argv: [...command] }),
    stdin: stdin === undefined ? undefined : Buffer.from(stdin).toString("base64"),
    encoding: "base64",
    // Only there may it run for over ten minutes.
    background: true,
  };
  const call = { path: { id }, body, key: randomUUID() };
  if (!options.stream) return new Command(connection, await connection.json(EXEC, call));
  // An abort ends the waits between tries, but no try: its command would run on, with an id that nobody knows.
  const { events, start } = await connection.begin(EXEC, call, signal);
  return new Command(connection, start.data, events);
}

export async function run(
  connection: Connection,
  id: string,
  command: CommandLine,
  { onStdout, onStderr, maxOutput = DEFAULT_MAX_OUTPUT_BYTES, ...options }: Omit<RunOptions, "check">,
): Promise<Result> {
  const callbacks = { stdout: onStdout, stderr: onStderr };
  let running: Command;
  try {
    running = await launch(connection, id, command, { ...options, stream: true });
  } catch (error) {
    if (!(error instanceof APIError && error.apiCode === "program_not_found")) throw error;
    const result = missingProgram(id, command, error);
    await onStderr?.(result.stderr);
    return result;
  }
  // A stream leaves this once it has a gap or is too long. The server's excerpt then stands for it.
  const whole = new Map((["stdout", "stderr"] as const).map((name) => [name, { size: 0, pieces: [] as Uint8Array[] }]));
  try {
    for await (const { stream, data, text, skipped } of running.output(options)) {
      const kept = whole.get(stream);
      kept?.pieces.push(data);
      if (kept && (skipped || (kept.size += data.length) > maxOutput)) whole.delete(stream);
      if (text) await callbacks[stream]?.(text);
    }
  } catch (error) {
    // The first failure is the one to report.
    await running.kill().catch(() => {});
    throw error;
  }
  const result = resultOf(running.info);
  for (const [stream, { pieces }] of whole) {
    const bytes = Buffer.concat(pieces);
    result[stream] = bytes.toString();
    result.lossy ||= !isUtf8(bytes);
  }
  return { ...result, truncated: result.truncated && whole.size < 2 };
}

/** What a shell would have given. Nothing ran, so there is no id. */
function missingProgram(sandboxId: string, command: CommandLine, error: APIError): Result {
  const [now, stderr] = [new Date().toISOString(), `${error.message}\n`];
  return resultOf({
    id: "",
    object: "execution",
    sandbox_id: sandboxId,
    command: [command].flat().join(" "),
    background: false,
    pid: null,
    status: "completed",
    exit_code: 127,
    signal: null,
    out_of_memory: false,
    message: null,
    stdout: "",
    stderr,
    stdout_bytes: 0,
    stderr_bytes: Buffer.byteLength(stderr),
    truncated: false,
    lossy: false,
    duration_ms: 0,
    cpu_wait_ms: null,
    started_at: now,
    finished_at: now,
  });
}
