// A run's plan, with search and filters. The coordinator does the searching, and renders a change when it is opened.

import { get } from "./api.js";
import { badge, button, count, fill, h } from "./dom.js";

/** @typedef {import("./api.js").Plan} Plan */

const PARTS_AT_ONCE = 100;
/** No module has this name. */
const ANY_MODULE = "*";

/** @type {Record<string, string>} */
const MARKS = { "+": "create", "-": "destroy", "~": "update", "-/+": "replace", "+/-": "replace", "#": "comment" };

/**
 * @param {string} id
 * @param {(address: string) => string | false} linkOf Gives the page of an object of the run's state.
 */
export function planPanel(id, linkOf) {
  const search = h("input", { type: "search", placeholder: "Search addresses", "aria-label": "Search addresses" });
  const modules = h("select", { "aria-label": "Module" });
  const [actions, list, pages] = [
    h("div", { class: "chips" }),
    h("div", { class: "card" }),
    h("div", { class: "pages" }),
  ];
  const summary = h("p", { class: "summary" });
  const element = h("div", {}, h("p", { class: "card empty" }, "No plan."));
  let [action, skip, asked] = ["", 0, 0];

  async function ask() {
    const question = ++asked;
    const module = modules.value === ANY_MODULE || modules.length === 0 ? null : modules.value;
    const query = {
      search: search.value,
      skip: String(skip),
      ...(action && { action }),
      ...(module !== null && { module }),
    };
    /** @type {Plan} */
    const plan = await get(["runs", id, "plan"], query);
    if (question !== asked) return;
    if (!element.contains(list)) {
      fill(element, summary, h("div", { class: "filters" }, search, modules, actions), list, pages);
    }
    fill(summary, `Plan: ${plan.summary}`);
    showFilters(plan, module);
    fill(
      list,
      ...plan.parts.map((it) => part(id, it, linkOf)),
      !plan.found && h("p", { class: "empty" }, "No changes."),
    );
    const last = skip + plan.parts.length;
    fill(
      pages,
      h("span", { role: "status" }, plan.found > 0 && `${count(skip + 1)} to ${count(last)} of ${count(plan.found)}`),
      button("Previous", () => turnTo(skip - PARTS_AT_ONCE), { disabled: skip === 0 }),
      button("Next", () => turnTo(last), { disabled: last >= plan.found }),
    );
  }

  /** @param {number} first */
  function turnTo(first) {
    skip = first;
    return ask();
  }

  /**
   * @param {Plan} plan
   * @param {?string} module
   */
  function showFilters(plan, module) {
    const chip = (/** @type {[string, number]} */ [word, found]) => {
      const toggle = () => {
        action = action === word ? "" : word;
        return turnTo(0);
      };
      const attributes = { "data-key": word, "data-word": word, "aria-pressed": String(action === word) };
      return button(`${count(found)} ${word}`, toggle, attributes);
    };
    const option = (/** @type {[string, number]} */ [name, found]) =>
      h("option", { value: name, selected: name === module }, `${name || "Root module"} (${count(found)})`);
    fill(actions, ...withChoice(plan.actions, action || null).map(chip));
    fill(modules, h("option", { value: ANY_MODULE }, "All modules"), ...withChoice(plan.modules, module).map(option));
  }

  search.addEventListener("input", () => turnTo(0));
  modules.addEventListener("change", () => turnTo(0));
  // A plan never changes, so it is asked for again only when a filter does.
  return { element, load: async () => element.contains(list) || ask() };
}

/**
 * A filter that is in force stays on offer, even if it now matches nothing.
 * @param {[string, number][]} counts
 * @param {?string} chosen
 * @returns {[string, number][]}
 */
function withChoice(counts, chosen) {
  return chosen === null || counts.some(([name]) => name === chosen) ? counts : [...counts, [chosen, 0]];
}

/**
 * @param {string} id
 * @param {import("./api.js").Part} part
 * @param {(address: string) => string | false} linkOf
 */
function part(id, { part, action, address, object }, linkOf) {
  const text = h("pre");
  const element = h("details", { class: "part" }, h("summary", {}, badge(action), h("code", {}, address)), text);
  element.addEventListener("toggle", async () => {
    if (!element.open || text.firstChild) return;
    /** @type {{text: string}} */
    const change = await get(["runs", id, "plan", String(part)]);
    const href = object && linkOf(object);
    fill(text, ...difference(change.text));
    if (href) element.append(h("a", { href }, "Show the object"));
  });
  return element;
}

/**
 * The lines of a change, each in the colour of its mark.
 * @param {string} text
 */
export function difference(text) {
  return text.split("\n").map((line) => {
    const [mark] = line.trimStart().split(" ", 1);
    return h("span", { "data-word": Object.hasOwn(MARKS, mark) && MARKS[mark] }, `${line}\n`);
  });
}
