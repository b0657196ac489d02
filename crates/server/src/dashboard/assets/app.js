// The frame around every page, and the choice of page from the address.

/** @import { Child, OwnAccount, Visit } from "./types.js" */
import { get, key, setKey } from "./lib/api.js";
import { fill, h, route } from "./lib/dom.js";
import { button, describe, empty } from "./lib/widgets.js";
import { admin } from "./pages/admin.js";
import { connect } from "./pages/connect.js";
import { images } from "./pages/images.js";
import { keys } from "./pages/keys.js";
import { reference } from "./pages/reference.js";
import { sandbox } from "./pages/sandbox/index.js";
import { sandboxes } from "./pages/sandboxes.js";
import { signIn, welcome } from "./pages/sign-in.js";
import { usage } from "./pages/usage.js";

/** @type {Map<string, [title: string, page: (visit: Visit) => Child]>} */
const PAGES = new Map([
  ["sandboxes", ["Sandboxes", (visit) => (visit.path[0] ? sandbox(visit) : sandboxes(visit))]],
  ["images", ["Images", images]],
  ["keys", ["Keys", keys]],
  ["usage", ["Usage", usage]],
  ["admin", ["Admin", admin]],
  ["connect", ["Connect", connect]],
  ["reference", ["API reference", reference]],
]);
const THEME = "sandlot.theme";

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
const main = h("main", { tabindex: -1 });
let leaving = new AbortController();
/** @type {OwnAccount | undefined} */
let account;

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const now = localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, now === "dark" ? "light" : "dark");
  applyTheme();
}

/** @param {OwnAccount} account */
function frame(account) {
  const offered = [...PAGES].filter(([name]) => name !== "admin" || account.current_key.admin);
  return h("div", { class: "shell" },
    button("Skip to content", () => main.focus(), "skip"),
    h("aside", {},
      h("a", { class: "brand", href: route("sandboxes") }, h("img", { src: "/dashboard/icon.svg", alt: "" }), "Sandlot"),
      h("nav", { "aria-label": "Main" }, offered.map(([name, [title]]) => h("a", { href: route(name) }, title))),
      h("footer", {}, h("strong", {}, account.name), button("Theme", switchTheme, "small"), button("Sign out", () => setKey(null), "small")),
    ),
    main,
  );
}

function pathParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["unknown"];
  }
}

async function navigate() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelector("dialog")?.close();
  const [first, ...path] = pathParts();
  const name = first || "sandboxes";
  if (name === "welcome") return fill(root, await welcome(path[0] ?? ""));
  if (!key()) return fill(root, signIn());
  if (!account) {
    try {
      account = /** @type {OwnAccount} */ (await get("/v1/account", signal));
    } catch (error) {
      return signal.aborted || fill(root, empty("Sandlot did not answer", describe(error), " ", button("Retry", navigate)));
    }
    fill(root, frame(account));
  }
  for (const link of root.querySelectorAll("aside nav a")) link.ariaCurrent = link.getAttribute("href") === route(name) ? "page" : null;
  const [title, page] = PAGES.get(name) ?? ["Not found", () => empty("There is no such page")];
  document.title = `${title} · Sandlot`;
  fill(main, page({ account, path, signal }));
  if (!main.contains(document.activeElement)) main.focus({ preventScroll: true });
}

function keyChanged() {
  account = undefined;
  navigate();
}

addEventListener("hashchange", navigate);
addEventListener("sandlot:key", keyChanged);
addEventListener("storage", (event) => (event.key === THEME ? applyTheme() : keyChanged()));
applyTheme();
navigate();
