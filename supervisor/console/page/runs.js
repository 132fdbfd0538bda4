// The lists of runs on the first screen.

import { find, setText } from "./dom.js";
import { runList } from "./row.js";

/** @import { Run, State } from "./api.js" */

/** With more live runs than this, the list offers a filter. */
const fewRuns = 8;

const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const showLive = runList(find("#live"));
const showEnded = runList(find("#ended"));

/** @param {State} state */
export function showRuns(state) {
  filter.oninput = () => showRuns(state);
  const wanted = filter.value.trim().toLowerCase();
  /** @type {(run: Run) => boolean} */
  const matches = (run) => [run.name, run.agent_id, state.shared ? run.host : "", run.condition.label].join(" ").toLowerCase().includes(wanted);
  const [live, ended] = [asTree(state.runs, matches), state.ended.filter(matches)];
  setText(find("#runs-count"), String(state.runs.length || ""));
  filter.hidden = state.runs.length <= fewRuns && !filter.value && document.activeElement !== filter;
  find("#runs-empty").hidden = state.runs.length > 0;
  find("#runs-unmatched").hidden = state.runs.length === 0 || live.length > 0;
  find("#recent").hidden = ended.length === 0;
  showLive(live, state);
  showEnded(ended, state);
}

/**
 * Puts each run after its parent. It keeps those that match, and their ancestors.
 * @param {Run[]} runs
 * @param {(run: Run) => boolean} matches
 */
function asTree(runs, matches) {
  const created = new Map(runs.map((run) => [run.agent_id, Date.parse(run.created_at)]));
  // A run may name a parent that was made after it, which is then not its parent.
  const children = Map.groupBy(runs, (run) => ((created.get(run.parent_id) ?? Infinity) <= Date.parse(run.created_at) ? run.parent_id : ""));
  const seen = new Set();
  /** @type {(run: Run, depth: number) => (Run & {depth: number})[]} */
  const visit = (run, depth) => {
    if (seen.has(run)) return [];
    seen.add(run);
    const below = (children.get(run.agent_id) ?? []).flatMap((child) => visit(child, depth + 1));
    return below.length || matches(run) ? [{ ...run, depth }, ...below] : [];
  };
  return [...(children.get("") ?? []), ...runs].flatMap((run) => visit(run, 0));
}
