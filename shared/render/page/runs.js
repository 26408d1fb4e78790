// The list of runs, and how any one of them shows its progress.

import { get, link, nameOf } from "./api.js";
import { badge, count, h, lapse, moment, showing, table } from "./dom.js";

/** @typedef {import("./api.js").Run} Run */

const MOST_RUNS = 200;

/** @returns {import("./api.js").View} */
export function runsView() {
  const filter = h("input", { type: "search", placeholder: "Filter by state, status or name", "aria-label": "Filter" });
  const list = h("div");
  const headings = ["State", "Operation", "Status", "Progress", "Submitted", "By", "#Took"];
  const show = showing(list, (/** @type {Run[]} */ runs) => [
    table(headings, runs.slice(0, MOST_RUNS).map(row), "No runs."),
    runs.length > MOST_RUNS && h("p", { class: "muted" }, `The newest ${MOST_RUNS}. Filter to find an older one.`),
  ]);
  /** @type {Run[]} */
  let all = [];
  const update = () => {
    const words = filter.value.toLowerCase().split(" ");
    const text = (/** @type {Run} */ run) =>
      [run.id, nameOf(run), run.operation, run.status, run.submitted_by].join(" ");
    const found = all.filter((run) => words.every((word) => text(run).toLowerCase().includes(word)));
    show(found.sort((a, b) => Number(a.finished_at !== null) - Number(b.finished_at !== null)));
  };
  filter.addEventListener("input", update);
  return {
    title: "Runs",
    element: h("div", {}, h("div", { class: "title" }, h("h1", {}, "Runs"), filter), list),
    async refresh() {
      all = await get(["runs"]);
      update();
      return true;
    },
  };
}

/** @param {Run} run */
function row(run) {
  const name = h("a", { href: link("runs", run.id) }, nameOf(run));
  return [
    name,
    run.operation,
    badge(run.status),
    progressOf(run),
    moment(run.submitted_at),
    run.submitted_by,
    took(run),
  ];
}

/** @param {Run} run */
export function took({ submitted_at, finished_at }) {
  const seconds = finished_at === null ? null : (Date.parse(finished_at) - Date.parse(submitted_at)) / 1000;
  return seconds === null ? "" : seconds < 1 ? "< 1 s" : lapse(seconds);
}

/**
 * A bar while it runs, and then what it planned or changed.
 * @param {Pick<Run, "progress" | "changes" | "planned"> & Partial<Run>} run
 */
export function progressOf({ operation, progress, changes, planned, waiting_for }) {
  if (waiting_for) return `Waiting for ${waiting_for}`;
  if (!progress && planned && (operation === "plan" || !changes)) {
    return `${count(planned.added)} to add, ${count(planned.changed)} to change, ${count(planned.destroyed)} to destroy`;
  }
  if (!progress) {
    return (
      changes &&
      `${count(changes.added)} added, ${count(changes.changed)} changed, ${count(changes.destroyed)} destroyed`
    );
  }
  const { stage, done, total, seconds } = progress;
  const rate = done / seconds;
  const words = [
    total ? `${count(done)} of ${count(total)}` : count(done),
    done > 0 && `${count(Number(rate.toPrecision(2)))}/s`,
    total && done > 0 && total > done && `${lapse(Math.ceil((total - done) / rate))} left`,
  ];
  const bar = h("progress", {
    "aria-label": `The ${stage}`,
    max: String(total || 1),
    value: total ? String(done) : false,
  });
  return h("span", { class: "progress" }, bar, words.filter(Boolean).join(" · "));
}
