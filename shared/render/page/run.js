// One run: its facts, approving and cancelling, and tabs for its plan, timeline and messages. A parent run
// has its roots in place of the first two.

import { get, link, nameOf, objectLink, post } from "./api.js";
import { badge, button, fill, h, moment, showing } from "./dom.js";
import { planPanel } from "./plan.js";
import { rootsPanel } from "./roots.js";
import { progressOf, took } from "./runs.js";
import { timelinePanel } from "./timeline.js";

/** @typedef {import("./api.js").RunInFull} Run */

const OPEN_ERRORS = 3;

/**
 * @param {string} id
 * @param {string | undefined} chosenTab
 * @param {import("./api.js").Token} token
 * @returns {import("./api.js").View}
 */
export function runView(id, chosenTab, token) {
  const [head, bar, problems, body, log] = [h("div"), h("div", { class: "wide" }), h("div"), h("div"), h("div")];
  const tabs = h("nav", { class: "tabs", "aria-label": "Parts of the run" });
  const timeline = timelinePanel();
  const roots = rootsPanel();
  const linkOf = (/** @type {string} */ address) => !!run && token.roles.includes("read") && objectLink(run, address);
  let plan = planPanel(id, linkOf);
  /** @type {Record<string, HTMLElement>} */
  let panels = { plan: plan.element, timeline: timeline.element, messages: log };
  const showHead = showing(head, (/** @type {Run} */ run) => heading(run, token));
  const showProblems = showing(problems, (/** @type {Run["diagnostics"]} */ all) => all.map(diagnostic));
  const showLog = showing(log, (/** @type {string[]} */ lines) => [
    lines.length ? h("pre", { class: "card" }, lines.join("\n")) : h("p", { class: "card empty" }, "No messages."),
  ]);
  let tab = Object.keys(panels).find((name) => name === chosenTab);
  /** @type {Run | undefined} */
  let run;
  let edition = "";
  let loading = Promise.resolve();

  async function loadTimeline() {
    for (let more = true; more; ) {
      /** @type {import("./timeline.js").Chart & {edition: string}} */
      const chart = await get(["runs", id, "timeline"], { edition, skip: String(timeline.length()) });
      if (chart.edition !== edition) timeline.clear();
      ({ edition, more } = chart);
      timeline.extend(chart);
    }
  }

  async function loadPanel() {
    if (tab === "plan" && run?.has_plan) await plan.load();
    if (tab !== "timeline") return;
    // One after another, as each asks for what follows the last.
    loading = loading.then(loadTimeline, loadTimeline);
    await loading;
  }

  /** @param {string} name */
  function select(name) {
    tab = name;
    const switcher = (/** @type {string} */ other) => {
      const choose = () => {
        history.replaceState(null, "", link("runs", id, other));
        select(other);
        return loadPanel();
      };
      return button(other, choose, { "aria-current": other === name && "page" });
    };
    fill(tabs, ...Object.keys(panels).map(switcher));
    fill(body, panels[name]);
  }

  return {
    title: `Run ${id}`,
    element: h("div", {}, head, bar, problems, tabs, body),
    async refresh() {
      const before = run;
      run = /** @type {Run} */ (await get(["runs", id]));
      // A coordinator that takes the run over may plan it anew, and nobody must approve the plan that is gone.
      if (before?.has_plan && before.edition !== run.edition) {
        plan = planPanel(id, linkOf);
        panels.plan = plan.element;
        if (tab === "plan") select(tab);
      }
      if (run.roots) roots.show(run.roots);
      if (run.roots && !body.firstChild) {
        panels = { roots: roots.element, messages: log };
        select(tab === "messages" ? tab : "roots");
      }
      if (!body.firstChild) select(tab ?? (run.operation === "apply" && run.approved_by ? "timeline" : "plan"));
      showHead({ ...run, progress: null, messages: [], roots: null });
      fill(bar, run.progress && progressOf(run));
      showProblems(run.diagnostics);
      showLog(run.messages);
      await loadPanel();
      return run.finished_at === null;
    },
  };
}

/**
 * @param {Run} run
 * @param {import("./api.js").Token} token
 */
function heading(run, token) {
  const may = (/** @type {string} */ role) => token.roles.includes(role);
  const mayApprove = run.status === "awaiting-approval" && !run.approved_by && !run.parent && may("approve");
  const mayCancel = !run.finished_at && may(["plan", "query"].includes(run.operation) ? "plan" : "apply");
  const approve = () => confirmed(run, "approve", `Apply this plan to ${nameOf(run)}? There is no undo.`);
  const cancel = () =>
    confirmed(
      run,
      "cancel",
      run.cancelled_by
        ? "Ask the providers to stop what they are doing?"
        : "Start nothing new? What is running will finish and be saved.",
    );
  /** @type {[string, import("./dom.js").Child][]} */
  const facts = [
    ["Run", h("code", {}, run.id)],
    ["Part of", run.parent && h("a", { href: link("runs", run.parent) }, run.parent)],
    ["Submitted", moment(run.submitted_at)],
    ["By", run.submitted_by],
    ["Approved by", run.approved_by ?? run.approvals.map((approval) => approval.by).join(", ")],
    ["Rules overridden", run.override],
    ["Branch", run.branch],
    ["Commit", run.commit && h("span", {}, h("code", {}, run.commit.slice(0, 10)), run.message && ` ${run.message}`)],
    ["From", run.link && h("a", { href: run.link, rel: "noreferrer" }, run.link)],
    ["Plan", run.plan_digest && h("code", {}, run.plan_digest.slice(0, 12))],
    ["Cancelled by", run.cancelled_by],
    ["Holds", run.holding],
    ["Took", took(run)],
    ["Changes", progressOf(run)],
  ];
  const subject = run.root_count
    ? nameOf(run)
    : h("a", { href: link("states", run.state, run.workspace) }, nameOf(run));
  const known = facts.filter(([, value]) => value);
  return [
    h(
      "div",
      { class: "title" },
      h("h1", {}, `${run.operation} `, subject),
      h("span", { id: "status", role: "status" }, badge(run.status)),
      h("span", { class: "spacer" }),
      mayApprove && button("Approve", approve, { class: "primary" }),
      mayCancel && button(run.cancelled_by ? "Stop providers" : "Cancel run", cancel, { class: "danger" }),
    ),
    h("dl", {}, ...known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
    ...run.checks.map(verdict),
  ];
}

/**
 * @param {Run} run
 * @param {"approve" | "cancel"} action
 * @param {string} question
 */
function confirmed(run, action, question) {
  const refusal = h("p", { role: "alert" });
  const dialog = h("dialog", { "aria-label": question }, h("p", {}, question), refusal);
  const close = () => dialog.close();
  const act = () =>
    post(["runs", run.id, action], { digest: run.plan_digest ?? "" }).then(close, (error) =>
      fill(refusal, error.message),
    );
  dialog.append(button("Back", close), button(`Yes, ${action}`, act, { class: "primary" }));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {import("./api.js").Diagnostic} found
 * @param {number} position
 */
function diagnostic({ severity, summary, detail, address, place, hint }, position) {
  const where = [address, place].filter(Boolean).join(", ");
  return h(
    "details",
    { class: "card diagnostic", "data-word": severity, open: severity === "error" && position < OPEN_ERRORS },
    h("summary", {}, badge(severity), h("strong", {}, summary), where && h("code", {}, where)),
    h("pre", {}, detail, hint && `\n\nhint: ${hint}`),
  );
}

/** @param {import("./api.js").Verdict} found */
function verdict({ rule, check, passed, advisory, words }) {
  const word = passed ? "succeeded" : advisory ? "warning" : "failed";
  return h(
    "details",
    { class: "card diagnostic", "data-word": word },
    h("summary", {}, badge(word), h("strong", {}, `The check ${check}`), h("code", {}, `rule ${rule}`)),
    h("pre", {}, words || "It printed nothing."),
  );
}
