// Lays steps out in lanes and paints them on a canvas. What is painted is bounded by pixels, however many steps there are.

import { lapse } from "./dom.js";

/**
 * Times are microseconds.
 * @typedef {[address: string, action: string, worker: number, start: number, end: number, failed: boolean]} Step
 * @typedef {[name: string, start: number, end: number]} Stage
 * @typedef {{name: string, top: number, pitch: number, rows: Step[][]}} Lane
 * @typedef {{from: number, to: number}} Period
 * @typedef {{lanes: Lane[], height: number, stages: Stage[], critical: Set<Step>, running: Set<Step>}} Scene
 */

export const GUTTER = 112;
const AXIS = 42;
const GAP = 12;
const TALLEST_ROW = 18;
const TALLEST_LANES = 480;
const FONT = "12px system-ui, sans-serif";

/**
 * The critical path gets the first lane, and each worker one more.
 * @param {{workers: string[], stages: Stage[], ended: Step[], running: Step[], critical: Step[]}} run
 * @returns {Scene}
 */
export function layOut({ workers, stages, ended, running, critical }) {
  const theirs = workers.map((name) => ({ name, steps: /** @type {Step[]} */ ([]) }));
  for (const step of ended.concat(running)) theirs[step[2]].steps.push(step);
  theirs.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const lanes = [{ name: "critical path", top: AXIS, pitch: 22, rows: [critical] }];
  let top = AXIS + 22 + GAP;
  for (const { name, steps } of theirs) {
    const rows = pack(steps);
    const pitch = Math.min(TALLEST_ROW, Math.max(TALLEST_ROW, TALLEST_LANES / workers.length) / rows.length);
    lanes.push({ name, top, pitch, rows });
    top += Math.max(TALLEST_ROW, Math.ceil(pitch * rows.length)) + GAP;
  }
  return { lanes, height: top, stages, critical: new Set(critical), running: new Set(running) };
}

/**
 * Puts each step in the first row that is free, so there are as many rows as steps ran at once.
 * @param {Step[]} steps
 */
function pack(steps) {
  /** @type {Step[][]} */
  const rows = [];
  /** @type {number[]} */
  const ends = [];
  for (const step of steps.sort((a, b) => a[3] - b[3])) {
    let row = 0;
    while (row < rows.length && ends[row] > step[3]) row++;
    if (row === rows.length) rows.push([]);
    rows[row].push(step);
    ends[row] = step[4];
  }
  return rows;
}

/**
 * @param {Scene} scene
 * @param {number} y
 * @param {number} time
 * @param {number} slack How far off in time it may be.
 */
export function stepAt({ lanes }, y, time, slack) {
  const row = lanes.map(({ top, pitch, rows }) => rows[Math.floor((y - top) / pitch)]).find(Boolean);
  return row?.find((step) => step[3] - slack <= time && time <= step[4] + slack);
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Scene} scene
 * @param {Period} period
 * @param {Step | undefined} chosen
 */
export function paint(canvas, scene, period, chosen) {
  const [width, pen, style] = [canvas.clientWidth, canvas.getContext("2d"), getComputedStyle(canvas)];
  if (!pen || width <= GUTTER) return;
  canvas.style.height = `${scene.height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, scene.height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.textBaseline] = [FONT, "middle"];
  /** @type {Record<string, string>} */
  const colours = {};
  const colour = (/** @type {string} */ name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
  const scale = (width - GUTTER) / (period.to - period.from);
  const x = (/** @type {number} */ time) => Math.min(width, Math.max(GUTTER, GUTTER + (time - period.from) * scale));
  const brush = { pen, colour, x, width, period };
  paintAxis(brush, scene);
  for (const lane of scene.lanes) paintLane(brush, scene, lane, chosen);
}

/**
 * @typedef {{pen: CanvasRenderingContext2D, colour: (name: string) => string, x: (time: number) => number,
 *   width: number, period: Period}} Brush
 */

/**
 * @param {Brush} brush
 * @param {Scene} scene
 */
function paintAxis({ pen, colour, x, width, period }, { stages, height }) {
  const least = ((period.to - period.from) * 90) / (width - GUTTER);
  const decade = 10 ** Math.floor(Math.log10(least));
  const round = least > 1e7 ? [15, 30, 60, 120, 300, 600, 1800, 3600].map((seconds) => seconds * 1e6) : [];
  const stride = [...round, decade, 2 * decade, 5 * decade].find((it) => it >= least) ?? 10 * decade;
  const label = (/** @type {number} */ time) => (stride < 1e6 && time >= 1e6 ? `${time / 1e6} s` : lapse(time / 1e6));
  for (let time = Math.ceil(period.from / stride) * stride; x(time) < width - 40; time += stride) {
    pen.fillStyle = colour("line");
    pen.fillRect(Math.round(x(time)), 0, 1, height);
    pen.fillStyle = colour("muted");
    pen.fillText(time ? label(time) : "0", x(time) + 4, 8);
  }
  for (const [name, start, end] of stages) {
    pen.fillStyle = colour("band");
    pen.fillRect(x(start), 18, x(end) - x(start), 17);
    pen.fillStyle = colour("text");
    if (x(end) - x(start) > 40) pen.fillText(name, x(start) + 4, 27);
  }
}

/**
 * @param {Brush} brush
 * @param {Scene} scene
 * @param {Lane} lane
 * @param {Step | undefined} chosen
 */
function paintLane({ pen, colour, x, width, period }, scene, { name, top, pitch, rows }, chosen) {
  pen.fillStyle = colour("line");
  pen.fillRect(0, top - GAP / 2, width, 1);
  pen.fillStyle = colour("text");
  pen.fillText(shortened(pen, name, GUTTER - 8), 0, top + Math.max(TALLEST_ROW, pitch) / 2);
  const thickness = pitch > 3 ? pitch - 1 : Math.max(1, pitch);
  /** @type {[Step, number, number, number][]} */
  const standingOut = [];
  rows.forEach((row, at) => {
    const y = top + at * pitch;
    let painted = 0;
    for (const step of row) {
      if (step[4] < period.from || step[3] > period.to) continue;
      const [left, right] = [x(step[3]), x(step[4])];
      const length = Math.max(1, right - left - (right - left > 4 ? 1 : 0));
      if (step[5] || step === chosen || (scene.critical.has(step) && rows.length > 1 && length > 2)) {
        standingOut.push([step, left, y, length]);
      }
      if (right < painted) continue;
      painted = Math.floor(right) + 1;
      pen.globalAlpha = scene.running.has(step) ? 0.45 : 1;
      pen.fillStyle = colour(step[1]);
      pen.fillRect(left, y, length, thickness);
      pen.globalAlpha = 1;
      if (length < 60 || pitch < 14) continue;
      pen.fillStyle = colour(scene.running.has(step) ? "text" : "card");
      pen.fillText(shortened(pen, step[0], length - 8), left + 4, y + pitch / 2);
    }
  });
  for (const [step, left, y, length] of standingOut) {
    pen.strokeStyle = colour(step === chosen ? "focus" : step[5] ? "failed" : "text");
    pen.lineWidth = step === chosen || step[5] ? 2.5 : 1;
    pen.strokeRect(left, y, length, thickness);
  }
}

/**
 * Keeps the end, which tells addresses and workers apart.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {number} room
 */
function shortened(pen, text, room) {
  const fits = Math.floor((text.length * room) / pen.measureText(text).width);
  return fits >= text.length ? text : `…${text.slice(text.length - Math.max(1, fits - 2))}`;
}
