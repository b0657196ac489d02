// The page in the terminal's frame. xterm.js writes inline styles, which only this frame's policy allows.

import { ApiError, get, isRefusal, key, url } from "./lib/api.js";
import { describe } from "./lib/widgets.js";

/** Pairs of a sandbox and the process id of this browser's shell in it, the newest last. */
const SHELLS = "sandlot.shells";
const MAX_SHELLS = 100;
const RETRY_MS = 2000;

const screen = /** @type {HTMLElement} */ (document.getElementById("screen"));
const sandbox = decodeURIComponent(location.hash.slice(1));
const { Terminal, FitAddon } = /** @type {any} */ (globalThis);

/** @returns {[string, number][]} */
const shells = () => JSON.parse(localStorage.getItem(SHELLS) ?? "[]");

/** @param {number} pid */
function remember(pid) {
  localStorage.setItem(SHELLS, JSON.stringify([...shells().filter(([id]) => id !== sandbox), [sandbox, pid]].slice(-MAX_SHELLS)));
}

/** The parameter that joins this browser's shell, or starts one. Asked first, since a WebSocket that is refused never says why. */
async function chooseShell() {
  try {
    /** @type {{data: {pid: number, terminal: boolean}[]}} */
    const { data } = await get(url`/v1/sandboxes/${sandbox}/processes`);
    const own = new Map(shells()).get(sandbox);
    return data.some(({ pid, terminal }) => terminal && pid === own) ? `pid=${own}` : "keep=true";
  } catch (error) {
    if (error instanceof ApiError && error.code === "agent_outdated") return "keep=false";
    throw error;
  }
}

/** @param {string} secret */
function asSubprotocol(secret) {
  return `sandlot.key64.${btoa(secret).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

function run() {
  const theme = { background: "#14120f", foreground: "#ece7df", cursor: "#f0955a" };
  const terminal = new Terminal({ theme, fontSize: 13, fontFamily: getComputedStyle(screen).fontFamily, cursorBlink: true });
  const fit = new FitAddon.FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  /** @type {WebSocket | undefined} */
  let socket;
  let waitsForEnter = false;
  /** Output that is shown again may hold questions to the terminal, whose answers would now land on the prompt. */
  let isReplay = false;
  /** The user's first key or click ends a replay, but not before it is on the screen. */
  let isDrawn = false;

  const say = (/** @type {string} */ text) => terminal.write(`\r\n\x1b[0;2m${text}\x1b[0m\r\n`);

  /** @param {string} text */
  function stop(text) {
    say(text);
    waitsForEnter = true;
  }

  /** Connecting wakes a paused sandbox, so it waits until the terminal is in view. */
  function retry() {
    setTimeout(() => (screen.clientWidth && !document.hidden ? connect(true) : retry()), RETRY_MS);
  }

  async function connect(isRetry = false) {
    waitsForEnter = false;
    try {
      open(await chooseShell(), isRetry);
    } catch (error) {
      if (isRefusal(error)) return stop(`${error.message}. Press Enter to try again.`);
      if (!isRetry) say(`${describe(error)} Trying again.`);
      retry();
    }
  }

  /** @param {string} shell @param {boolean} isRetry */
  function open(shell, isRetry) {
    const path = `${url`/v1/sandboxes/${sandbox}/terminal?cols=${terminal.cols}&rows=${terminal.rows}`}&${shell}`;
    socket = new WebSocket(location.origin.replace("http", "ws") + path, ["sandlot.terminal.v1", asSubprotocol(key() ?? "")]);
    socket.binaryType = "arraybuffer";
    let ended = () => stop("The terminal's WebSocket was refused. Press Enter to try again.");
    const lost = (why = "the connection was lost") => () => {
      say(`Connecting again: ${why}`);
      retry();
    };
    socket.onopen = () => {
      ended = lost();
      isReplay = shell.startsWith("pid=");
      isDrawn = false;
      if (isReplay) terminal.reset();
      else if (isRetry) say("That shell has ended. This is a new one.");
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return terminal.write(new Uint8Array(data), () => (isDrawn = true));
      const { type, pid, exit_code, message } = JSON.parse(data);
      if (type === "start") remember(pid);
      else ended = type === "exit" ? () => stop(`The shell exited with ${exit_code}. Press Enter for a new one.`) : lost(message);
    };
    socket.onclose = () => ended();
  }

  /** @param {string | Uint8Array<ArrayBuffer>} message */
  const send = (message) => socket?.readyState === WebSocket.OPEN && socket.send(message);
  terminal.onData((/** @type {string} */ keys) => {
    if (waitsForEnter && keys === "\r") connect();
    else if (!(isReplay && keys.startsWith("\x1b"))) send(new TextEncoder().encode(keys));
  });
  for (const event of ["keydown", "pointerdown"]) addEventListener(event, () => (isReplay &&= !isDrawn), { capture: true });
  terminal.onResize((/** @type {object} */ size) => send(JSON.stringify({ type: "resize", ...size })));
  // Tab belongs to the shell, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => !(event.shiftKey && event.key === "Tab"));
  addEventListener("resize", () => screen.clientWidth && fit.fit());
  // The page can focus only this frame, as it does when the terminal's tab is chosen again.
  addEventListener("focus", () => terminal.focus());
  connect();
  terminal.focus();
}

if (Terminal && FitAddon) run();
else screen.textContent = "This server has not fetched xterm.js yet; its log says why. Meanwhile, `sandlot shell ID` opens a terminal.";
