// Signing in with a key, or with the link that the first start prints.

import { isRefusal, key as storedKey, send, setKey } from "../lib/api.js";
import { field, form } from "../lib/dialog.js";
import { h, route } from "../lib/dom.js";
import { button, describe, door, toast } from "../lib/widgets.js";
import { isConsentPage } from "./consent.js";

/** @param {string | null} problem */
export function signIn(problem) {
  const secret = field("API key", { name: "key", type: "password", required: true, pattern: "[ -~]+" });
  return door(
    h("p", { class: "muted" }, isConsentPage() ? "An app asks to use Sandlot. Sign in to see which, and to decide. It never gets your key." : "Sign in to watch your agents' sandboxes and step in."),
    problem && h("div", { class: "notice bad", role: "alert" }, problem),
    form(secret, h("button", { class: "primary" }, "Sign in"), async ({ key = "-" }) => {
      await send("GET", "/v1/account", { as: key });
      setKey(key);
    }),
    h("p", { class: "muted fine" }, "The server printed the admin key at its first start. If it is lost, run ", h("code", {}, "sudo sandlot account recover"), " there."),
  );
}

/** The link holds a key of its own, which is traded for a new one and revoked. @param {string} linkKey @param {() => unknown} retry */
export async function welcome(linkKey, retry) {
  const forgetLink = () => history.replaceState(null, "", route("sandboxes"));
  // Any page can send the browser here, and must not be able to swap the account under its user.
  if (storedKey()) {
    forgetLink();
    return signIn("This browser is signed in already. Reload to carry on, or sign out and open the link again.");
  }
  try {
    const { current_key } = await (await send("GET", "/v1/account", { as: linkKey })).json();
    const body = JSON.stringify({ name: "dashboard", admin: current_key.admin });
    const { key } = await (await send("POST", "/v1/keys", { as: linkKey, body })).json();
    await send("DELETE", `/v1/keys/${current_key.id}`, { as: linkKey }).catch(() => toast("The link may still work: revoke it under Keys.", "bad"));
    forgetLink();
    setKey(key);
    return null;
  } catch (error) {
    if (!isRefusal(error)) return door(h("div", { class: "notice bad", role: "alert" }, describe(error)), h("p", {}, "The link is still good."), button("Retry", retry, "primary"));
    forgetLink();
    return signIn(error.status === 401 ? "That link has been used, or is not this server's. Sign in with a key." : describe(error));
  }
}
