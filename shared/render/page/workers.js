// The workers that have joined.

import { get } from "./api.js";
import { badge, count, h, showing, table } from "./dom.js";

/** @returns {import("./api.js").View} */
export function workersView() {
  const list = h("div");
  const show = showing(list, (/** @type {import("./api.js").Worker[]} */ workers) => {
    const rows = workers.map((it) => [it.name, it.pool, badge(it.status), count(it.slots), count(it.tasks)]);
    return [table(["Name", "Pool", "Status", "#Slots", "#Tasks finished"], rows, "No worker has joined.")];
  });
  return {
    title: "Workers",
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, "Workers")), list),
    async refresh() {
      show(await get(["workers"]));
      return true;
    },
  };
}
