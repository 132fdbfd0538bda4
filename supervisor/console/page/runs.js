// The lists of live and ended runs.

import { confirm, perform } from "./commands.js";
import { createDetails } from "./details.js";
import { enable, find, keyedList, onPress, setText, stamp } from "./dom.js";
import { dollars, size, span } from "./format.js";

/** @import { Run, State } from "./api.js" */
/** @import { View } from "./dom.js" */
/** @typedef {{run: Run, depth: number, pausedAbove: boolean, now: number, measured: number, seq: number, shared: boolean}} Row */

/** With more live runs than this, the list offers a filter. */
const fewRuns = 8;
const deepest = 4;

const filter = /** @type {HTMLInputElement} */ (find("#filter"));
const showLive = keyedList(find("#live"), (row) => row.run.agent_id, createRow);
const showEnded = keyedList(find("#ended"), (row) => row.run.agent_id, createRow);

/** @param {State} state */
export function showRuns(state) {
  filter.oninput = () => showRuns(state);
  const wanted = filter.value.trim().toLowerCase();
  /** @type {(runs: Run[]) => Row[]} */
  const rowsOf = (runs) =>
    asTree(runs)
      .filter(({ run }) => `${run.name} ${run.agent_id} ${state.shared ? run.host : ""}`.toLowerCase().includes(wanted))
      .map((row) => ({ ...row, now: Date.parse(state.now), measured: Date.parse(state.measured), seq: state.last_seq, shared: state.shared }));
  const [live, ended] = [rowsOf(state.runs), rowsOf(state.ended)];
  setText(find("#runs-count"), String(state.runs.length || ""));
  filter.hidden = state.runs.length <= fewRuns && !filter.value && document.activeElement !== filter;
  find("#runs-empty").hidden = state.runs.length > 0;
  find("#runs-unmatched").hidden = state.runs.length === 0 || live.length > 0;
  find("#recent").hidden = ended.length === 0;
  showLive(live);
  showEnded(ended);
}

/**
 * Puts each run after its parent.
 * @param {Run[]} runs
 */
function asTree(runs) {
  const created = new Map(runs.map((run) => [run.agent_id, Date.parse(run.created_at)]));
  // A run may name a parent that was made after it, which is then not its parent.
  const children = Map.groupBy(runs, (run) => ((created.get(run.parent_id) ?? Infinity) <= Date.parse(run.created_at) ? run.parent_id : ""));
  /** @type {Map<Run, {run: Run, depth: number, pausedAbove: boolean}>} */
  const rows = new Map();
  /** @type {(run: Run, depth: number, pausedAbove: boolean) => void} */
  const visit = (run, depth, pausedAbove) => {
    if (rows.has(run)) return;
    rows.set(run, { run, depth, pausedAbove });
    for (const child of children.get(run.agent_id) ?? []) visit(child, depth + 1, pausedAbove || run.state === "paused");
  };
  for (const run of [...(children.get("") ?? []), ...runs]) visit(run, 0, false);
  return [...rows.values()];
}

/**
 * @param {Row} row
 * @returns {[label: string, tone: string]}
 */
function stateOf({ run, pausedAbove }) {
  if (["lost", "unconfirmed", "unreadable"].includes(run.state)) return [run.state, "bad"];
  if (run.state === "stopping") return ["stopping", "warn"];
  if (run.reason === "completed") return run.report?.exit_code ? [`exited ${run.report.exit_code}`, "bad"] : ["completed", ""];
  if (run.ended_at) return [run.reason === "deadline_exceeded" ? "past deadline" : run.reason.replaceAll("_", " "), "bad"];
  if (run.spend_cap_usd !== null && run.spend_usd >= run.spend_cap_usd) return ["at its cap", "warn"];
  if (run.state === "paused") return ["paused", "warn"];
  if (run.state !== "active") return [run.state, "bad"];
  return pausedAbove ? ["parent paused", "warn"] : ["active", "good"];
}

/**
 * @param {HTMLElement} cell
 * @param {number} used
 * @param {number | null} limit
 * @param {(n: number) => string} write
 */
function showBudget(cell, used, limit, write) {
  setText(cell.children[1], limit === null ? write(used) : `${write(used)} / ${write(limit)}`);
  cell.classList.toggle("limited", limit !== null);
  if (limit === null) return;
  const share = used >= limit ? 1 : used / limit;
  cell.style.setProperty("--used", `${Math.round(share * 100)}%`);
  cell.dataset.tone = share >= 0.9 ? "warn" : "";
}

/** Returns a function that turns readings of CPU time into a share of one core. */
function cpuMeter() {
  let last = { now: 0, seconds: 0, text: "–" };
  /** @type {(now: number, seconds: number) => string} */
  return (now, seconds) => {
    if (now - last.now >= 900) {
      const percent = (100_000 * Math.max(0, seconds - last.seconds)) / (now - last.now);
      last = { now, seconds, text: last.now ? `${Math.round(percent)}%` : "–" };
    }
    return last.text;
  };
}

/**
 * @param {Row} row
 * @returns {View<Row>}
 */
function createRow(row) {
  const element = stamp("run");
  const [unfold, origin, state, time, calls, spend, cpu, memory, pause, kill] =
    [".unfold", ".id", ".state", ".time", ".calls", ".spend", ".cpu dd", ".memory dd", ".pause", ".kill"].map((part) => find(part, element));
  const id = row.run.agent_id;
  const label = row.run.name ? `${row.run.name} (${id})` : id;
  const meter = cpuMeter();
  /** @type {View<Row> | null} */
  let details = null;

  element.dataset.run = id;
  unfold.title = label;
  setText(find(".name", element), row.run.name || id);
  kill.setAttribute("aria-label", `Kill ${label}`);

  onPress(unfold, () => {
    details?.element.remove();
    details = details ? null : createDetails(id);
    unfold.setAttribute("aria-expanded", String(details !== null));
    if (details) element.append(details.element);
    details?.update(row);
  });
  onPress(pause, async () => {
    enable(pause, false);
    await (row.run.state === "paused" ? perform("resume", { id }, `Resuming ${id}`) : perform("pause", { id }, `Pausing ${id}`));
    enable(pause, true);
  });
  onPress(kill, async () => {
    const text = "This ends the run and those below it for good, and stops all their processes.";
    const order = await confirm({ title: `Kill ${label}?`, text, verb: "Kill", now: true });
    if (order) await perform("kill", { ...order, id }, `Killing ${id}`);
  });

  /** @param {Row} latest */
  function update(latest) {
    const { run, depth, now } = (row = latest);
    setText(origin, [run.name && id, row.shared && run.host].filter(Boolean).join(" · "));
    const [stateText, tone] = stateOf(row);
    setText(state, stateText);
    state.dataset.tone = tone;
    unfold.style.setProperty("--depth", String(Math.min(depth, deepest)));

    const left = run.deadline && !run.ended_at ? Date.parse(run.deadline) - now : null;
    setText(time.children[0], left !== null ? "Time left" : run.ended_at ? "Ran" : "Running");
    setText(time.children[1], span(left ?? (run.ended_at ? Date.parse(run.ended_at) : now) - Date.parse(run.created_at)));
    showBudget(calls, run.calls, run.max_calls, String);
    showBudget(spend, run.spend_usd, run.spend_cap_usd, dollars);
    if (run.state === "unreadable") for (const cell of [calls, spend]) setText(cell.children[1], "unknown");
    const measured = run.processes.length > 0 && !run.processes.some((process) => process.unmeasured);
    setText(cpu, measured ? meter(row.measured, run.cpu_seconds) : "–");
    setText(memory, measured ? size(run.memory_bytes) : "–");

    const live = run.state === "active" || run.state === "paused";
    const verb = run.state === "paused" ? "Resume" : "Pause";
    setText(pause, verb);
    pause.setAttribute("aria-label", `${verb} ${label}`);
    pause.hidden = !live;
    kill.hidden = !live && !["stopping", "lost", "unconfirmed", "unreadable"].includes(run.state);
    details?.update(row);
  }
  return { element, update };
}
