// The page's frame: signing in, choosing a view by the URL's fragment, and keeping it fresh.

import { get, hasToken, link, Refusal, setToken } from "./api.js";
import { button, fill, h } from "./dom.js";
import { driftView } from "./drift.js";
import { objectsView, objectView } from "./objects.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { finishSignIn, issuer, leaveToSignIn } from "./sign-in.js";
import { historyView, statesView } from "./states.js";
import { workersView } from "./workers.js";

const PAUSE_MS = 1000;

const [main, sections, session, trouble] = ["main", "sections", "session", "trouble"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** Counts what has been opened, so that a view which was left stops refreshing. */
let visits = 0;

addEventListener("hashchange", enter);
addEventListener("unhandledrejection", (event) => complain(event.reason));
finishSignIn().then(enter, (error) => askForToken(sentence(error)));

async function enter() {
  const visit = ++visits;
  if (!hasToken()) return askForToken("");
  /** @type {import("./api.js").View | undefined} */
  let view;
  while (visit === visits) {
    try {
      view ??= await present(visit);
      const mayChange = document.hidden || (await view?.refresh());
      if (visit === visits) fill(trouble);
      if (!mayChange) return;
    } catch (error) {
      if (visit === visits) complain(error, view === undefined);
    }
    await new Promise((wake) => setTimeout(wake, PAUSE_MS));
  }
}

/** @param {number} visit */
async function present(visit) {
  /** @type {import("./api.js").Token} */
  const token = await get(["token"]);
  if (visit !== visits) return undefined;
  const [section = "runs", ...rest] = location.hash.split("/").slice(1).map(decodeURIComponent);
  const view = choose(section, rest, token);
  const entry = (/** @type {string} */ name) =>
    h("a", { href: link(name), "aria-current": name === section && "page" }, name);
  const offered = ["runs", "states", "drift", ...(token.roles.includes("read") ? ["objects"] : []), "workers"];
  fill(sections, ...offered.map(entry));
  fill(
    session,
    h("span", {}, `${token.name} · ${token.role}`),
    button("Sign out", () => askForToken("")),
  );
  fill(main, view.element);
  document.title = `${view.title} · hectare`;
  if (visit > 1 && !sections.contains(document.activeElement)) main.focus({ preventScroll: true });
  return view;
}

/**
 * @param {string} section
 * @param {string[]} rest
 * @param {import("./api.js").Token} token
 */
function choose(section, rest, token) {
  if (section === "workers") return workersView();
  if (section === "drift") return driftView(token);
  if (section === "objects") return rest.length > 2 ? objectView(rest[0], rest[1], rest[2]) : objectsView(rest[0]);
  if (section === "states") return rest.length > 1 ? historyView(rest[0], rest[1]) : statesView();
  return rest[0] ? runView(rest[0], rest[1], token) : runsView();
}

/**
 * @param {unknown} error
 * @param {boolean} isSigningIn
 */
function complain(error, isSigningIn = false) {
  if (!(error instanceof Refusal)) return fill(trouble, `Cannot reach the coordinator, or read its answer: ${error}`);
  const message = sentence(error);
  if (error.status === 401 || (isSigningIn && error.status === 403)) askForToken(message);
  else fill(trouble, message);
}

/** @param {Error} error */
function sentence({ message }) {
  return `${message[0].toUpperCase()}${message.slice(1)}.`;
}

/** @param {string} reason */
function askForToken(reason) {
  visits++;
  setToken(null);
  const input = h("input", { id: "token", type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
  const form = h(
    "form",
    { class: "card sign-in" },
    h("h1", {}, "Sign in"),
    h("label", { for: "token" }, "A token of this cluster, as in HECTARE_TOKEN"),
    input,
    h("button", { class: "primary" }, "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    enter();
  });
  issuer().then((name) => name && form.append(button(`Sign in with ${name}`, leaveToSignIn)));
  fill(sections);
  fill(session);
  fill(trouble, reason);
  fill(main, form);
  document.title = "Sign in · hectare";
  input.focus();
}
