// The roots of a parent run: a graph from left to right, and the same as a table.

import { link, nameOf } from "./api.js";
import { badge, h, showing, table } from "./dom.js";
import { progressOf } from "./runs.js";

/** @typedef {import("./api.js").Root} Root */

const NODE = { width: 180, height: 46 };
const GAP = { x: 56, y: 12 };
const LONGEST_LABEL = 22;

export function rootsPanel() {
  const graph = h("div", { class: "card roots" });
  const list = h("div");
  const showGraph = showing(graph, (/** @type {Root[]} */ roots) => [draw(roots)]);
  const showList = showing(list, (/** @type {Root[]} */ roots) => [
    table(["Root", "State", "Stage", "Progress", "After"], roots.map(row), "No roots."),
  ]);
  return {
    element: h("div", {}, graph, list),
    /** @param {Root[]} roots */
    show(roots) {
      showGraph(roots.map((root) => ({ ...root, progress: root.progress && { ...root.progress, seconds: 0 } })));
      showList(roots);
    },
  };
}

/** @param {Root} root */
function row(root) {
  return [
    h("a", { href: link("runs", root.run) }, root.name),
    nameOf(root),
    badge(root.stage),
    progressOf(root),
    root.after.join(", "),
  ];
}

/**
 * Gives each root's place by its name. Its column follows those of all that it comes after.
 * @param {Root[]} roots
 */
function arrange(roots) {
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  let left = roots;
  for (let column = 0; left.length > 0 && column < roots.length; column++) {
    const ready = left.filter((root) => root.after.every((name) => places.has(name)));
    for (const [line, root] of ready.entries()) {
      places.set(root.name, { x: GAP.y + column * (NODE.width + GAP.x), y: GAP.y + line * (NODE.height + GAP.y) });
    }
    left = left.filter((root) => !places.has(root.name));
  }
  return places;
}

/** @param {Root[]} roots */
function draw(roots) {
  const places = arrange(roots);
  const placeOf = (/** @type {string} */ name) => places.get(name) ?? { x: 0, y: 0 };
  const extent = (/** @type {"x" | "y"} */ axis) => Math.max(...[...places.values()].map((place) => place[axis]));
  const size = { width: extent("x") + NODE.width + GAP.y, height: extent("y") + NODE.height + GAP.y };
  const edges = roots.flatMap((root) => root.after.map((name) => curve(placeOf(name), placeOf(root.name))));
  const nodes = roots.map((root) => node(root, placeOf(root.name)));
  return svg("svg", { ...size, "aria-label": "The order of the roots" }, svg("path", { d: edges.join("") }), ...nodes);
}

/**
 * @param {{x: number, y: number}} from
 * @param {{x: number, y: number}} to
 */
function curve(from, to) {
  const start = from.x + NODE.width;
  const middle = NODE.height / 2;
  const bends = `${start + GAP.x / 2} ${from.y + middle} ${to.x - GAP.x / 2} ${to.y + middle}`;
  return `M${start} ${from.y + middle}C${bends} ${to.x} ${to.y + middle}`;
}

/**
 * @param {Root} root
 * @param {{x: number, y: number}} place
 */
function node({ name, run, stage, progress, changes, planned }, { x, y }) {
  const label = name.length > LONGEST_LABEL ? `…${name.slice(1 - LONGEST_LABEL)}` : name;
  const counts = changes ?? planned;
  const share = progress?.total ? Math.min(1, progress.done / progress.total) : 0;
  const summary = counts ? ` +${counts.added} ~${counts.changed} -${counts.destroyed}` : "";
  return svg(
    "a",
    {
      href: link("runs", run),
      "data-word": stage,
      "aria-label": `${name}: ${stage}`,
      transform: `translate(${x} ${y})`,
    },
    svg("title", {}, name),
    svg("rect", { ...NODE, rx: 6 }),
    svg("rect", { class: "done", y: NODE.height - 4, width: share * NODE.width, height: 4 }),
    svg("text", { x: 10, y: 19 }, label),
    svg("text", { class: "stage", x: 10, y: 36 }, stage + summary),
  );
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}
