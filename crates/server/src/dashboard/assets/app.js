// The frame around every page, and the choice of page from the address.

/** @import { Child, OwnAccount, Visit } from "./types.js" */
import { STORED_KEY, get, key, setKey, whySignedOut } from "./lib/api.js";
import { fill, h, route } from "./lib/dom.js";
import { moment } from "./lib/format.js";
import { button, describe, door, empty } from "./lib/widgets.js";
import { admin } from "./pages/admin.js";
import { connect } from "./pages/connect.js";
import { consent, isConsentPage } from "./pages/consent.js";
import { groups } from "./pages/groups.js";
import { images } from "./pages/images.js";
import { keys } from "./pages/keys.js";
import { reference } from "./pages/reference.js";
import { sandbox } from "./pages/sandbox/index.js";
import { sandboxes } from "./pages/sandboxes.js";
import { signIn, welcome } from "./pages/sign-in.js";
import { usage } from "./pages/usage.js";
import { volumes } from "./pages/volumes.js";

/** @type {Map<string, [title: string, page: (visit: Visit) => Child]>} */
const PAGES = new Map([
  ["sandboxes", ["Sandboxes", (visit) => (visit.path[0] ? sandbox(visit) : sandboxes(visit))]],
  ["groups", ["Groups", groups]],
  ["volumes", ["Volumes", volumes]],
  ["images", ["Images", images]],
  ["keys", ["Keys", keys]],
  ["usage", ["Usage", usage]],
  ["admin", ["Admin", admin]],
  ["connect", ["Connect", connect]],
  ["reference", ["API reference", reference]],
]);
const THEME = "sandlot.theme";
const RETRY_MS = 3000;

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
  const { expires_at } = account.current_key;
  const expiry = expires_at && h("p", { class: "muted fine" }, `Your key expires at ${moment(expires_at)}`);
  return h("div", { class: "shell" },
    button("Skip to content", () => main.focus(), "skip"),
    h("aside", {},
      h("a", { class: "brand", href: route("sandboxes") }, h("img", { src: "/dashboard/icon.svg", alt: "" }), "Sandlot"),
      h("nav", { "aria-label": "Main" }, offered.map(([name, [title]]) => h("a", { href: route(name) }, title))),
      h("footer", {}, h("strong", {}, account.name), expiry, button("Theme", switchTheme, "small"), button("Sign out", () => setKey(null), "small")),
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

/** @param {Child} page */
function showAlone(page) {
  fill(root, page).querySelector("input")?.focus();
}

async function navigate() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  // One whose request is under way stays, to show how it went.
  for (const dialog of document.querySelectorAll("dialog")) if (!dialog.querySelector("form[aria-busy]")) dialog.close();
  const [first, ...path] = pathParts();
  const name = first || "sandboxes";
  if (name === "welcome") return showAlone(await welcome(path[0] ?? "", navigate));
  if (!key()) return showAlone(signIn(whySignedOut()));
  if (!account) {
    try {
      account = /** @type {OwnAccount} */ (await get("/v1/account", signal));
    } catch (error) {
      if (signal.aborted) return;
      setTimeout(() => signal.aborted || navigate(), RETRY_MS);
      return showAlone(door(h("div", { class: "notice bad", role: "alert" }, describe(error)), h("p", {}, "Trying again.")));
    }
    fill(root, frame(account));
  }
  if (isConsentPage()) return showAlone(consent(account, signal));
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
addEventListener("storage", (event) => ([STORED_KEY, null].includes(event.key) ? keyChanged() : applyTheme()));
applyTheme();
navigate();
