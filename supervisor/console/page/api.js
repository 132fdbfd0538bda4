// The console's server, as the page sees it.

/**
 * @typedef {object} State
 * @property {string} now
 * @property {string} measured
 * @property {string} [trouble]
 * @property {string} store
 * @property {boolean} shared
 * @property {number} last_seq
 * @property {boolean} halted
 * @property {string} [halt_reason]
 * @property {Run[]} runs
 * @property {Run[]} ended
 * @property {Request[]} pending
 *
 * @typedef {object} Run
 * @property {string} agent_id
 * @property {string} name
 * @property {string} host
 * @property {string} parent_id
 * @property {string} state
 * @property {string} reason
 * @property {string} created_at
 * @property {string} [deadline]
 * @property {string} [ended_at]
 * @property {number} calls
 * @property {number | null} max_calls
 * @property {number} spend_usd
 * @property {number | null} spend_cap_usd
 * @property {string} containment
 * @property {number} cpu_seconds
 * @property {number} memory_bytes
 * @property {Process[]} processes
 * @property {{exit_code: number}} [report]
 * @property {string} [stop]
 *
 * @typedef {{pid: number, depth: number, name: string, cpu_seconds: number, memory_bytes: number, unmeasured?: boolean}} Process
 *
 * @typedef {object} Request
 * @property {string} request_id
 * @property {string} agent_id
 * @property {string} tool
 * @property {string | null} dest
 * @property {number} cost_usd
 * @property {number} arguments_size
 * @property {string} created_at
 *
 * @typedef {{seq: number, time: string, count: number, what: string, tool: string, dest: string, code: string, why: string}} Event
 * @typedef {{id?: string, reason?: string, now?: boolean}} Order
 * @typedef {{done?: string, error?: string, stops: string[]}} Result
 */

/** The server answered, and said no. Any other error means that it did not answer. */
export class Refusal extends Error {
  /** @param {{code: string, error: string}} reply */
  constructor(reply) {
    super(reply.error);
    this.code = reply.code;
  }
}

/** How long a reading may take before the connection counts as lost. */
const patience = 5000;

// The secret leaves the address bar, and lasts as long as the tab.
function keepSecret() {
  if (/^#\w+$/.test(location.hash)) sessionStorage.setItem("secret", location.hash.slice(1));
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
function get(path, query) {
  return call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(patience) });
}

/**
 * @param {State} [seen] if given, wait up to a second for something newer
 * @returns {Promise<State>}
 */
export function getState(seen) {
  return get("state", seen ? { after: String(seen.last_seq) } : {});
}

/**
 * @param {string} request
 * @returns {Promise<string>}
 */
export function getArguments(request) {
  return get("arguments", { request });
}

/**
 * @param {string} run
 * @param {number} last how many records to read
 * @returns {Promise<{events: Event[], earlier: boolean}>}
 */
export function getTimeline(run, last) {
  return get("timeline", { run, last: String(last) });
}

/**
 * Returns once the command is confirmed, which for a kill may take a whole grace.
 * @param {string} command
 * @param {Order} order
 * @returns {Promise<Result>}
 */
export function post(command, order) {
  return call(command, { method: "POST", body: JSON.stringify(order) });
}
