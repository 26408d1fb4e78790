// A run's timeline: the chart with its mouse and keys, and where the time went.

import { GUTTER, layOut, paint, stepAt } from "./chart.js";
import { badge, button, count, fill, h, lapse, showing, table } from "./dom.js";

/**
 * @typedef {import("./chart.js").Step} TimedStep
 * @typedef {{block: string, action: string, steps: number, time: number, waiting: number}} Leg
 * @typedef {{stages: import("./chart.js").Stage[], workers: string[], steps: TimedStep[], more: boolean,
 *   running: TimedStep[], critical: number[], legs: Leg[]}} Chart
 */

const SHORTEST_PERIOD = 1000;
const LISTED_STEPS = 10;
const KEYS = "Drag or ← → to pan, Ctrl+wheel or + − to zoom, 0 for all, ↑ ↓ along the critical path.";

export function timelinePanel() {
  const canvas = h("canvas", { tabindex: "0", role: "application", "aria-label": `Steps by worker. ${KEYS}` });
  const [legend, lists] = [h("div", { class: "chips" }), h("div")];
  const caption = h("p", { class: "caption", role: "status" }, KEYS);
  const showLists = showing(lists, listings);
  /** @type {TimedStep[]} */
  let ended = [];
  /** @type {string[]} */
  let workers = [];
  let scene = layOut({ workers, stages: [], ended, running: [], critical: [] });
  let duration = SHORTEST_PERIOD;
  /** @type {import("./chart.js").Period | undefined} Unset while all is shown. */
  let zoomed;
  /** @type {TimedStep | undefined} */
  let chosen;
  let frame = 0;

  const period = () => zoomed ?? { from: 0, to: duration };
  const length = () => period().to - period().from;
  const perPixel = () => length() / (canvas.clientWidth - GUTTER);
  const timeAt = (/** @type {MouseEvent} */ event) => period().from + (event.offsetX - GUTTER) * perPixel();

  function repaint() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => paint(canvas, scene, period(), chosen));
  }

  /**
   * @param {number} start
   * @param {number} wanted Its length.
   */
  function look(start, wanted) {
    const shown = Math.max(SHORTEST_PERIOD, wanted);
    const from = Math.max(0, Math.min(start, duration - shown));
    zoomed = shown < duration ? { from, to: from + shown } : undefined;
    repaint();
  }

  /**
   * @param {number} factor
   * @param {number} centre
   */
  function zoom(factor, centre = chosen?.[3] ?? period().from + length() / 2) {
    look(centre - (centre - period().from) * factor, length() * factor);
  }

  /** @param {TimedStep | undefined} step */
  function choose(step) {
    if (step === chosen) return;
    chosen = step;
    fill(caption, ...(step ? describe(step, workers) : [KEYS]));
    repaint();
  }

  /** @param {number} direction */
  function walk(direction) {
    const [path] = scene.lanes[0].rows;
    const step = path[Math.max(0, Math.min(path.length - 1, (chosen ? path.indexOf(chosen) : -1) + direction))];
    if (step && (step[4] < period().from || step[3] > period().to)) look(step[3] - length() / 2, length());
    choose(step);
  }

  /** @type {Map<string, () => void>} */
  const keys = new Map([
    ["+", () => zoom(0.5)],
    ["=", () => zoom(0.5)],
    ["-", () => zoom(2)],
    ["0", () => look(0, duration)],
    ["ArrowLeft", () => look(period().from - length() / 4, length())],
    ["ArrowRight", () => look(period().from + length() / 4, length())],
    ["ArrowUp", () => walk(-1)],
    ["ArrowDown", () => walk(1)],
  ]);
  canvas.addEventListener("keydown", (event) => {
    const act = event.ctrlKey || event.metaKey || event.altKey ? undefined : keys.get(event.key);
    if (act) event.preventDefault();
    act?.();
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, timeAt(event));
  });
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) look(period().from - event.movementX * perPixel(), length());
    else choose(stepAt(scene, event.offsetY, timeAt(event), perPixel()) ?? chosen);
  });
  new ResizeObserver(repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

  const zooms = [
    button("Zoom in", () => zoom(0.5)),
    button("Zoom out", () => zoom(2)),
    button("All", () => look(0, duration)),
  ];
  const tools = h("div", { class: "filters" }, legend, h("span", { class: "spacer" }), ...zooms);
  return {
    element: h("div", {}, tools, h("div", { class: "card chart" }, canvas, caption), lists),
    length: () => ended.length,
    clear() {
      ended = [];
    },
    /** @param {Chart} chart */
    extend(chart) {
      ended = ended.concat(chart.steps);
      if (chart.more) return;
      const { stages, running, legs } = chart;
      workers = chart.workers;
      scene = layOut({ workers, stages, ended, running, critical: chart.critical.map((at) => ended[at]) });
      duration = Math.max(SHORTEST_PERIOD, ...stages.map(([, , end]) => end), ended.at(-1)?.[4] ?? 0);
      const actions = [...new Set(ended.concat(running).map((step) => step[1]))];
      fill(
        legend,
        h("span", { class: "summary" }, `${count(ended.length)} steps in ${lapse(duration / 1e6)}`),
        ...actions.map(badge),
      );
      const failed = ended.filter((step) => step[5]).slice(0, LISTED_STEPS);
      showLists({ workers, legs, duration, failed, running: slowest(running), slow: slowest(ended) });
      repaint();
    },
  };
}

/** @param {TimedStep[]} steps */
function slowest(steps) {
  const times = Float64Array.from(steps, (step) => step[4] - step[3]).sort();
  const least = times.at(-LISTED_STEPS) ?? 0;
  const slow = steps.filter((step) => step[4] - step[3] >= least);
  return slow.sort((a, b) => b[4] - b[3] - (a[4] - a[3])).slice(0, LISTED_STEPS);
}

/**
 * @param {TimedStep} step
 * @param {string[]} workers
 */
function describe([address, action, worker, start, end, failed], workers) {
  const when = `on ${workers[worker]}, from ${lapse(start / 1e6)}, for ${lapse((end - start) / 1e6)}`;
  return [badge(action), failed && badge("failed"), h("code", {}, address), when];
}

/**
 * @param {{workers: string[], legs: Leg[], duration: number, failed: TimedStep[], running: TimedStep[],
 *   slow: TimedStep[]}} run
 */
function listings({ workers, legs, duration, failed, running, slow }) {
  const stepRow = (/** @type {TimedStep} */ [address, action, worker, start, end]) => [
    h("code", {}, address),
    badge(action),
    workers[worker],
    lapse((end - start) / 1e6),
  ];
  const legRow = (/** @type {Leg} */ { block, action, steps, time, waiting }) => [
    h("code", {}, block),
    badge(action),
    h("progress", { max: String(duration), value: String(time), "aria-label": "Share of the run" }),
    lapse(time / 1e6),
    lapse(waiting / 1e6),
    count(steps),
  ];
  const steps = (/** @type {string} */ title, /** @type {TimedStep[]} */ list) =>
    list.length > 0 &&
    h("section", {}, h("h2", {}, title), table(["Address", "Action", "Worker", "#Time"], list.map(stepRow), ""));
  return [
    steps("Running longest", running),
    steps("Failed", failed),
    h("h2", {}, "Where the time went: the critical path, by block"),
    table(["Block", "Action", "Share", "#Time", "#Of it waiting", "#Steps"], legs.map(legRow), "No step has ended."),
    steps("Slowest steps", slow),
  ];
}
