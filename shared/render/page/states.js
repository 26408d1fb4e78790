// States: who holds their locks, which objects are in doubt, and each one's history.

import { get, link, nameOf } from "./api.js";
import { badge, count, h, moment, showing, table } from "./dom.js";

/** @typedef {import("./api.js").State} State */

const MOST_ROWS = 1000;

/** @returns {import("./api.js").View} */
export function statesView() {
  const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter" });
  const lists = h("div");
  const show = showing(lists, (/** @type {State[]} */ states) => [
    ...doubts(states),
    ...copies(states),
    ...holds(states),
    h("h2", {}, "Locks"),
    table(["State", "Operation", "Held by", "Since", "Part"], states.flatMap(lockRows), "No state is locked."),
    h("h2", {}, "Snapshots"),
    table(
      ["State", "#Serial", "Written", "Operation", "By", "#Bytes", "Drift"],
      states.slice(0, MOST_ROWS).map(row),
      "No states.",
    ),
    states.length > MOST_ROWS && h("p", { class: "muted" }, `The first ${count(MOST_ROWS)}. Filter to find another.`),
  ]);
  /** @type {State[]} */
  let all = [];
  const update = () => show(all.filter((state) => nameOf(state).includes(filter.value.trim())));
  filter.addEventListener("input", update);
  return {
    title: "States",
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, "States"), filter), lists),
    async refresh() {
      all = await get(["states"]);
      update();
      return true;
    },
  };
}

/**
 * @param {string} state
 * @param {string} workspace
 * @returns {import("./api.js").View}
 */
export function historyView(state, workspace) {
  const [title, list] = [`History of ${nameOf({ state, workspace })}`, h("div")];
  const show = showing(list, (/** @type {import("./api.js").Version[]} */ versions) => [
    table(["#Serial", "Written", "Operation", "By", "#Bytes"], versions.map(cells), "No snapshots."),
  ]);
  const hint = h("p", { class: "muted" }, h("code", {}, "hectare state restore SERIAL"), " brings one back.");
  return {
    title,
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, title)), list, hint),
    async refresh() {
      show(await get(["history"], { state, workspace }));
      return true;
    },
  };
}

/** @param {State[]} states */
function doubts(states) {
  const rows = states.flatMap((state) => state.in_doubt.map((address) => [named(state), h("code", {}, address)]));
  const advice = [
    "Each create was sent and never answered. Look for the object, and then run ",
    h("code", {}, "hectare recover"),
    ".",
  ];
  return [
    h("h2", {}, "Objects in doubt ", rows.length > 0 && badge(count(rows.length))),
    table(["State", "Address"], rows.slice(0, MOST_ROWS), "No object is in doubt."),
    rows.length > 0 && h("p", { class: "muted" }, ...advice),
  ];
}

/** @param {State[]} states */
function copies(states) {
  const rows = states.flatMap((state) => (state.copy?.trouble ? [[named(state), state.copy.trouble]] : []));
  if (rows.length === 0) return [];
  return [
    h("h2", {}, "Copies that are not up to date ", badge(count(rows.length))),
    table(["State", "Why"], rows.slice(0, MOST_ROWS), ""),
  ];
}

/** @param {State[]} states */
function holds(states) {
  const rows = states.flatMap((state) =>
    state.hold ? [[named(state), state.hold.reason, state.hold.who, moment(state.hold.since)]] : [],
  );
  if (rows.length === 0) return [];
  return [h("h2", {}, "States on hold ", badge(count(rows.length))), table(["State", "Why", "By", "Since"], rows, "")];
}

/** @param {State} state */
function lockRows(state) {
  return state.locks.map(({ run, operation, who, since, holding }) => [
    named(state),
    run ? h("a", { href: link("runs", run) }, operation) : operation,
    who,
    moment(since),
    holding ?? "the whole state",
  ]);
}

/** @param {State} state */
function row(state) {
  const drift = state.watch ? h("a", { href: link("drift") }, badge(state.watch)) : "not watched";
  return [named(state), ...(state.version ? cells(state.version) : ["", "Not yet", "", "", ""]), drift];
}

/** @param {import("./api.js").Version} version */
function cells({ serial, written_at, operation, written_by, bytes, run }) {
  const cause = run ? h("a", { href: link("runs", run) }, operation) : operation;
  return [String(serial), moment(written_at), cause, written_by, count(bytes)];
}

/** @param {State} state */
function named(state) {
  return h("a", { href: link("states", state.state, state.workspace) }, nameOf(state));
}
