// What the watches have found: each drifted object with its difference, and each one that cannot be checked.

import { get, link, nameOf, objectLink } from "./api.js";
import { badge, count, h, lapse, moment, showing, table } from "./dom.js";
import { difference } from "./plan.js";

/** @typedef {import("./api.js").Watch} Watch */

const MOST_ROWS = 500;

/**
 * @param {import("./api.js").Token} token
 * @returns {import("./api.js").View}
 */
export function driftView(token) {
  const [objects, problems, list] = [h("div"), h("div"), h("div")];
  const mayRead = token.roles.includes("read");
  // Apart from the list, whose times change with every round and would close what has been opened.
  const showObjects = showing(objects, (/** @type {Omit<Watch, "oldest_reading">[]} */ watches) => {
    const all = watches.flatMap((watch) => watch.objects.map((drift) => ({ watch, drift })));
    const parts = all.slice(0, MOST_ROWS).map(({ watch, drift }) => part(watch, drift, mayRead));
    return [
      h("h2", {}, "Drifted objects ", all.length > 0 && badge(count(all.length))),
      parts.length ? h("div", { class: "card" }, ...parts) : h("p", { class: "card empty" }, "None has been found."),
      all.length > MOST_ROWS && h("p", { class: "muted" }, `The first ${count(MOST_ROWS)}. hectare drift has all.`),
    ];
  });
  const showProblems = showing(problems, (/** @type {string[][]} */ rows) => [
    rows.length > 0 && h("h2", {}, "Objects that cannot be checked ", badge(count(rows.length))),
    rows.length > 0 &&
      table(
        ["State", "Address", "Why"],
        rows.slice(0, MOST_ROWS).map(([state, address, cause]) => [state, h("code", {}, address), cause]),
        "",
      ),
  ]);
  const showList = showing(list, (/** @type {Watch[]} */ watches) => [
    h("h2", {}, "Watches"),
    table(
      ["State", "Status", "#Drifted", "Read every", "Oldest reading"],
      watches.slice(0, MOST_ROWS).map(row),
      "No state is watched. Add a drift block to hectare.hcl, and apply.",
    ),
  ]);
  return {
    title: "Drift",
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, "Drift")), problems, objects, list),
    async refresh() {
      /** @type {Watch[]} */
      const watches = await get(["drift"]);
      showObjects(watches.filter((it) => it.objects.length).map((it) => ({ ...it, oldest_reading: null })));
      showProblems(watches.flatMap((it) => it.problems.map(({ address, cause }) => [nameOf(it), address, cause])));
      showList(watches.sort((one, other) => Number(one.status === "clean") - Number(other.status === "clean")));
      return true;
    },
  };
}

/**
 * @param {{state: string, workspace: string}} place
 * @param {import("./api.js").Drift} drift
 * @param {boolean} mayRead
 */
function part(place, drift, mayRead) {
  const where = h("span", { class: "muted" }, `in ${nameOf(place)}, since `, moment(drift.since));
  return h(
    "details",
    { class: "part" },
    h("summary", {}, badge(drift.kind), h("code", {}, drift.address), where),
    h("pre", {}, ...difference(drift.difference)),
    mayRead && h("a", { href: objectLink(place, drift.address) }, "Show the object"),
  );
}

/** @param {Watch} watch */
function row(watch) {
  return [
    h("a", { href: link("states", watch.state, watch.workspace) }, nameOf(watch)),
    badge(watch.status),
    count(watch.objects.length),
    lapse(watch.every_seconds),
    watch.oldest_reading && moment(watch.oldest_reading),
  ];
}
