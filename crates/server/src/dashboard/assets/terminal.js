// The page in the terminal's frame. xterm.js writes inline styles, which only this frame's policy allows.

import { key, url } from "./lib/api.js";

const screen = /** @type {HTMLElement} */ (document.getElementById("screen"));
const { Terminal, FitAddon } = /** @type {any} */ (globalThis);

/** @param {string} secret */
function asSubprotocol(secret) {
  return `sandlot.key64.${btoa(secret).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

/** @param {string} sandbox */
function run(sandbox) {
  const theme = { background: "#14120f", foreground: "#ece7df", cursor: "#f0955a" };
  const terminal = new Terminal({ theme, fontSize: 13, fontFamily: getComputedStyle(screen).fontFamily, cursorBlink: true });
  const fit = new FitAddon.FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  /** @type {WebSocket} */
  let socket;

  function connect() {
    const path = url`/v1/sandboxes/${sandbox}/terminal?cols=${terminal.cols}&rows=${terminal.rows}`;
    socket = new WebSocket(location.origin.replace("http", "ws") + path, ["sandlot.terminal.v1", asSubprotocol(key() ?? "")]);
    socket.binaryType = "arraybuffer";
    let why = "The connection closed";
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return terminal.write(new Uint8Array(data));
      const last = JSON.parse(data);
      why = last.type === "exit" ? `The shell exited with ${last.exit_code}` : last.message;
    };
    socket.onclose = () => terminal.write(`\r\n\x1b[2m${why}. Press Enter for a new shell.\x1b[0m\r\n`);
  }

  /** @param {string | Uint8Array<ArrayBuffer>} message */
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  terminal.onData((/** @type {string} */ keys) => {
    if (socket.readyState === WebSocket.CLOSED && keys === "\r") connect();
    else send(new TextEncoder().encode(keys));
  });
  terminal.onResize((/** @type {object} */ size) => send(JSON.stringify({ type: "resize", ...size })));
  // Tab belongs to the shell, so the keyboard needs another way out.
  terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => !(event.shiftKey && event.key === "Tab"));
  addEventListener("resize", () => screen.clientWidth && fit.fit());
  // The page can focus only this frame, as it does when the terminal's tab is chosen again.
  addEventListener("focus", () => terminal.focus());
  connect();
  terminal.focus();
}

if (Terminal && FitAddon) run(decodeURIComponent(location.hash.slice(1)));
else screen.textContent = "This server has not fetched xterm.js yet; its log says why. Meanwhile, `sandlot shell ID` opens a terminal.";
