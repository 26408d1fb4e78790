// The objects of all states: a search, and one object with its attributes, its dependents and its history.

import { get, link, nameOf, objectLink } from "./api.js";
import { badge, fill, h, moment, table } from "./dom.js";
import { difference } from "./plan.js";

/** @typedef {import("./api.js").Found} Found */

const TYPING_MS = 200;

/**
 * @param {string} [first] What to search for at once.
 * @returns {import("./api.js").View}
 */
export function objectsView(first = "") {
  const label = "Search by address, type or id";
  const search = h("input", { type: "search", placeholder: label, "aria-label": label, value: first });
  const list = h("div", {}, h("p", { class: "card empty" }, "Searching…"));
  let [asked, timer] = [0, 0];

  async function ask() {
    const question = ++asked;
    /** @type {{objects: Found[], has_more: boolean, warnings: string[]}} */
    const found = await get(["objects"], { search: search.value });
    if (question !== asked) return;
    const row = (/** @type {Found} */ it) => [addressOf(it, it.address), stateOf(it), it.type, it.id];
    fill(
      list,
      ...found.warnings.map((warning) => h("p", { class: "muted" }, warning)),
      table(["Address", "State", "Type", "Id"], found.objects.map(row), "No object is found."),
      found.has_more && h("p", { class: "muted" }, `The first ${found.objects.length}. Type more to find another.`),
    );
  }

  search.addEventListener("input", () => {
    history.replaceState(null, "", link("objects", search.value));
    clearTimeout(timer);
    timer = setTimeout(ask, TYPING_MS);
  });
  return {
    title: "Objects",
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, "Objects"), search), list),
    refresh: () => ask().then(() => false),
  };
}

/**
 * @param {string} state
 * @param {string} workspace
 * @param {string} address
 * @returns {import("./api.js").View}
 */
export function objectView(state, workspace, address) {
  const place = { state, workspace };
  const body = h("div");
  return {
    title: address,
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, h("code", {}, address))), body),
    async refresh() {
      /** @type {import("./api.js").ObjectInFull} */
      const { object, drift, dependents, history } = await get(["object"], { ...place, address });
      const dependent = (/** @type {string} */ other) => [addressOf(place, other)];
      fill(
        body,
        facts(place, object),
        drift && h("h2", {}, "Drift ", badge(drift.kind), " since ", moment(drift.since)),
        drift && h("pre", { class: "card" }, ...difference(drift.difference)),
        h("h2", {}, "Attributes"),
        attributes(object),
        h("h2", {}, "What depends on it"),
        table(["Address"], dependents.map(dependent), "Nothing in this state."),
        h("h2", {}, "History"),
        table(["When", "What", "Run", "By", "Approved by"], history.map(change), "No run that is kept has changed it."),
      );
      return false;
    },
  };
}

/**
 * @param {{state: string, workspace: string}} place
 * @param {import("./api.js").ObjectInFull["object"]} object
 */
function facts(place, object) {
  /** @type {[string, import("./dom.js").Child][]} */
  const all = [
    ["State", stateOf(place)],
    ["Type", object?.type],
    ["Id", object?.id && h("code", {}, object.id)],
    ["Provider", object?.provider],
    ["Status", object?.tainted === 1 && badge("tainted")],
  ];
  const known = all.filter(([, value]) => value);
  return h("dl", {}, ...known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {import("./api.js").ObjectInFull["object"]} object */
function attributes(object) {
  if (!object) return h("p", { class: "card empty" }, "The state does not have this object.");
  if (!object.attributes) {
    return h("p", { class: "card empty" }, "It is not known which are sensitive. The state's next apply tells that.");
  }
  const set = Object.entries(JSON.parse(object.attributes)).filter(([, value]) => value !== null);
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const rows = set.map(([name, value]) => [h("code", {}, name), h("pre", {}, text(value))]);
  const note = h("p", { class: "muted" }, "Those that are null or sensitive are left out.");
  return h("div", { class: "attributes" }, table(["Name", "Value"], rows, "None."), note);
}

/** @param {import("./api.js").ObjectChange} it */
function change(it) {
  const what = h("span", {}, badge(it.action), it.failed === 1 && badge("failed"));
  return [
    moment(it.finished_at),
    what,
    h("a", { href: link("runs", it.run) }, it.run),
    it.submitted_by,
    it.approved_by,
  ];
}

/**
 * @param {{state: string, workspace: string}} place
 * @param {string} address
 */
function addressOf(place, address) {
  return h("a", { href: objectLink(place, address) }, h("code", {}, address));
}

/** @param {{state: string, workspace: string}} place */
function stateOf(place) {
  return h("a", { href: link("states", place.state, place.workspace) }, nameOf(place));
}
