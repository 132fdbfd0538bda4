// The console's server, as the page sees it.

/**
 * @typedef {{now: string, measured?: string, shared: boolean, names: Record<string, string>}} Setting
 * @typedef {Setting & {runs: Run[]}} History
 * @typedef {History & {ended: Run[], pending: Request[], store: string, last_seq: number, halted: boolean, halt_reason?: string,
 *   trouble?: string}} State
 *
 * @typedef {object} Run Only a run of the state has the optional fields, and only one of the history has denied.
 * @property {string} agent_id
 * @property {string} name
 * @property {string} host
 * @property {string} parent_id
 * @property {string} state
 * @property {{label: string, text: string, tone: string}} condition
 * @property {string} created_at
 * @property {number} calls
 * @property {number} spend_usd
 * @property {boolean} metered
 * @property {string} [meter_gap]
 * @property {string} [ended_at]
 * @property {number} [denied]
 * @property {string} [deadline]
 * @property {boolean} [paused]
 * @property {string[]} [clips]
 * @property {number | null} [max_calls]
 * @property {number | null} [spend_cap_usd]
 * @property {string} [containment]
 * @property {number} [cpu_seconds]
 * @property {number} [memory_bytes]
 * @property {Process[]} [processes]
 *
 * @typedef {{pid: number, depth: number, name: string, cpu_seconds: number, memory_bytes: number, unmeasured?: boolean}} Process
 *
 * @typedef {{request_id: string, agent_id: string, tool: string, dest: string | null, cost_usd: number, created_at: string,
 *   reason?: string}} Request
 * @typedef {{summary: string, note?: string, fields: Field[]}} Review
 * @typedef {{name: string, form: "value" | "text" | "command" | "diff", lines: string[]}} Field
 *
 * @typedef {{metered: boolean, meter_gap?: string, models: Model[]}} Bill
 * @typedef {{model: string, requests: number, tokens: Record<"input" | "cache_read" | "cache_write" | "output", number>,
 *   cost_usd: number, estimated_usd?: number, unknown_model?: boolean, list_price?: boolean}} Model
 * @typedef {{time: string, spend_usd: number}} Point
 * @typedef {{kind: string, agent_id?: string, name?: string, text: string}} Finding
 * @typedef {Record<"runs" | "calls" | "denied" | "spend_usd" | "unmetered_runs", number> &
 *   {since: string, until: string, partial: boolean, attention: Finding[], models: Model[], spending: Point[]}} Report
 *
 * @typedef {{name: string, count: number}} Mention
 * @typedef {Record<"time" | "who" | "status" | "tool" | "subject" | "why", string> &
 *   Record<"steps" | "exit_code" | "seconds" | "cost_usd", number> & {gap: boolean, approved: boolean}} Line
 * @typedef {Setting & Record<"files_changed" | "files_read" | "hosts" | "hosts_denied" | "programs", Mention[]> &
 *   {run: Run, nested: Run[], stop?: string, limits: string[], calls: number, failed: number, denied: number, bill: Bill,
 *   spending: Point[], attention: Finding[], lines: Line[], recorded: boolean, pruned?: boolean, denials_unlisted?: number}} Story
 *
 * @typedef {{id?: string, reason?: string, now?: boolean}} Order
 * @typedef {{done?: string, unchanged?: boolean, error?: string, stops: string[]}} Result
 */

/** The server answered, and said no. Any other error means that it did not answer. */
export class Refusal extends Error {
  /** @param {{code: string, error: string}} reply */
  constructor(reply) {
    super(reply.error);
    this.code = reply.code;
  }
}

/** How long the state may take before the connection counts as lost, and how long any other reading may. */
const [patience, longPatience] = [5000, 60_000];

// The secret leaves the address bar, and lasts as long as the tab.
function keepSecret() {
  if (!/^#\w+$/.test(location.hash)) return;
  sessionStorage.setItem("secret", location.hash.slice(1));
  history.replaceState(null, "", "/");
}
keepSecret();
addEventListener("hashchange", keepSecret);

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function call(path, init) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("secret")}` };
  const response = await fetch(`/api/${path}`, { ...init, headers });
  const reply = await response.json();
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

/**
 * @param {string} path
 * @param {Record<string, string>} query
 */
function get(path, query, timeout = longPatience) {
  return call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(timeout) });
}

/**
 * With a state that was seen, waits up to a second for something newer.
 * @type {(seen?: State) => Promise<State>}
 */
export const getState = (seen) => get("state", seen ? { after: String(seen.last_seq) } : {}, patience);

/** @type {(request: string) => Promise<Review>} */
export const getReview = (request) => get("review", { request });

/** @type {(query: {hours: string}) => Promise<Report>} */
export const getReport = (query) => get("report", query);

/** @type {(query: {text: string, limit: string}) => Promise<History>} */
export const getHistory = (query) => get("history", query);

/** @type {(query: {run: string, lines: string, text: string}) => Promise<Story>} */
export const getStory = (query) => get("story", query);

/** @type {(query: {run: string}) => Promise<{text: string, cut: boolean}>} */
export const getLog = (query) => get("log", query);

/**
 * Returns once the command is confirmed, which for a kill may take a whole grace.
 * @type {(command: string, order: Order) => Promise<Result>}
 */
export const post = (command, order) => call(command, { method: "POST", body: JSON.stringify(order) });
