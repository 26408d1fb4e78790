// Builds elements, and formats numbers and times. A string always becomes a text node, so no name can become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces what an element holds. The focus moves to the new control that stands for the one that had it.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const identity = (/** @type {Element} */ it) => it.getAttribute("data-key") ?? it.getAttribute("href");
  const active = document.activeElement;
  const focused = active && element.contains(active) && identity(active);
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
  const heir = focused && [...element.querySelectorAll("a, button")].find((it) => identity(it) === focused);
  if (heir instanceof HTMLElement || heir instanceof SVGElement) heir.focus({ preventScroll: true });
}

/**
 * Gives a function that shows data in the element. It leaves the element, and any selection in it, alone while the
 * data stays the same.
 * @template Data
 * @param {Element} element
 * @param {(data: Data) => Child[]} render
 */
export function showing(element, render) {
  let shown = "";
  return (/** @type {Data} */ data) => {
    const text = JSON.stringify(data);
    if (text !== shown) fill(element, ...render(data));
    shown = text;
  };
}

/**
 * @param {string} label
 * @param {() => unknown} act
 * @param {Record<string, string | boolean>} attributes
 */
export function button(label, act, attributes = {}) {
  const element = h("button", { type: "button", "data-key": label, ...attributes }, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * @param {string[]} headings Those that begin with # are of numbers.
 * @param {Child[][]} rows
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return h("p", { class: "card empty" }, ifEmpty);
  const aligned = headings.map((heading) => ({ class: heading.startsWith("#") && "number" }));
  const head = headings.map((heading, at) => h("th", { scope: "col", ...aligned[at] }, heading.replace("#", "")));
  const body = rows.map((row) => h("tr", {}, ...row.map((cell, at) => h("td", aligned[at], cell))));
  return h("div", { class: "card" }, h("table", {}, h("thead", {}, h("tr", {}, ...head)), h("tbody", {}, ...body)));
}

/** @param {string} word A status or an action, which also chooses its colour. */
export function badge(word) {
  return h("span", { class: "badge", "data-word": word }, word.replaceAll("-", " "));
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/** @param {number} seconds */
export function lapse(seconds) {
  if (seconds < 1) return `${Number((seconds * 1000).toPrecision(3))} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(2))} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {string} time */
export function moment(time) {
  return h("time", { datetime: time, title: time }, CLOCK.format(new Date(time)));
}
