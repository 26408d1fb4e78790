// The coordinator's JSON, and the token that opens it. The token stays in this tab.

/**
 * @typedef {{name: string, role: string, roles: string[]}} Token
 * @typedef {{rule: string, check: string, passed: boolean, advisory: boolean, words: string}} Verdict
 * @typedef {{stage: "plan" | "apply", done: number, total: ?number, seconds: number}} Progress
 * @typedef {{added: number, changed: number, destroyed: number}} Changes
 * @typedef {{id: string, state: string, workspace: string, operation: string, status: string, submitted_by: string,
 *   submitted_at: string, approved_by: ?string, cancelled_by: ?string, finished_at: ?string, changes: ?Changes,
 *   planned: ?Changes, progress: ?Progress, holding: ?string, waiting_for: ?string, parent: ?string,
 *   root_count: ?number, commit: ?string, branch: ?string, link: ?string, message: ?string, plan_digest: ?string,
 *   approvals: {by: string}[], checks: Verdict[], override: ?string}} Run
 * @typedef {{name: string, run: string, state: string, workspace: string, stage: string, after: string[],
 *   changes: ?Changes, planned: ?Changes, progress: ?Progress}} Root
 * @typedef {{severity: string, summary: string, detail: string, address: ?string, place: ?string, hint: ?string}}
 *   Diagnostic
 * @typedef {Run & {edition: string, has_plan: boolean, diagnostics: Diagnostic[], messages: string[],
 *   roots: ?Root[]}} RunInFull
 * @typedef {{part: number, action: string, address: string, object: ?string}} Part
 * @typedef {{summary: string, found: number, actions: [string, number][], modules: [string, number][], parts: Part[]}}
 *   Plan
 * @typedef {{name: string, pool: string, status: string, slots: number, tasks: number}} Worker
 * @typedef {{serial: number, written_at: string, written_by: string, operation: string, bytes: number,
 *   run: ?string}} Version
 * @typedef {{run: ?string, operation: string, who: string, since: string, holding: ?string}} Lock
 * @typedef {{state: string, workspace: string, version: ?Version, locks: Lock[], in_doubt: string[],
 *   hold: ?{reason: string, who: string, since: string}, copy: ?{place: string, trouble: ?string},
 *   watch: ?string}} State
 * @typedef {{address: string, kind: string, since: string, difference: string}} Drift
 * @typedef {{state: string, workspace: string, status: string, every_seconds: number, oldest_reading: ?string,
 *   objects: Drift[], problems: {address: string, cause: string}[]}} Watch
 * @typedef {{state: string, workspace: string, address: string, type: string, id: ?string}} Found
 * @typedef {{run: string, action: string, failed: number, finished_at: string, submitted_by: string,
 *   approved_by: ?string}} ObjectChange
 * @typedef {{object: ?(Found & {provider: string, tainted: number, attributes: ?string}), drift: ?Drift,
 *   dependents: string[], history: ObjectChange[]}} ObjectInFull
 */

/**
 * What fills the page. `refresh` is called at once and then every second, for as long as it says that more may change.
 * @typedef {{title: string, element: HTMLElement, refresh: () => Promise<boolean>}} View
 */

const TOKEN = "hectare-token";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/** @param {?string} token */
export function setToken(token) {
  if (token === null) sessionStorage.removeItem(TOKEN);
  else sessionStorage.setItem(TOKEN, token);
}

/**
 * @template Answer
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @returns {Promise<Answer>}
 */
export async function get(path, query = {}) {
  return (await send("GET", path, query)).json();
}

/**
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @param {object} [body]
 */
export function post(path, query = {}, body) {
  return send("POST", path, query, body);
}

/** @param {string[]} path */
export function link(...path) {
  return `#/${path.map(encodeURIComponent).join("/")}`;
}

/**
 * @param {{state: string, workspace: string}} place
 * @param {string} address
 */
export function objectLink({ state, workspace }, address) {
  return link("objects", state, workspace, address);
}

/** @param {{state: string, workspace: string, root_count?: ?number}} place */
export function nameOf({ state, workspace, root_count }) {
  if (root_count) return root_count === 1 ? "1 root" : `${root_count} roots`;
  return workspace === "default" ? state : `${state}:${workspace}`;
}

/**
 * @param {string} method
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @param {object} [body]
 */
async function send(method, path, query, body) {
  const url = `api/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`;
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`, "content-type": "application/json" };
  const response = await fetch(url, { method, headers, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const said = await response.json().catch(() => ({ error: `the coordinator answered ${response.status}` }));
  throw new Refusal(response.status, said.error);
}
