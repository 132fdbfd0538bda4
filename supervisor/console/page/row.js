// One run in a list, with its controls.

import { confirm, perform } from "./commands.js";
import { find, keyedList, setText, showText, stamp, storyAddress } from "./dom.js";
import { date, dollars, size, span } from "./format.js";
import { onCommand, onPress } from "./press.js";
import { unmetered } from "./spend.js";

/** @import { Run, Setting } from "./api.js" */
/** @import { View } from "./dom.js" */
/** @typedef {{run: Run & {depth?: number}, setting: Setting}} Row */

const deepest = 4;

/**
 * @param {HTMLElement} list
 * @returns {(runs: Row["run"][], setting: Setting) => void}
 */
export function runList(list) {
  const show = keyedList(list, (row) => row.run.agent_id, createRow);
  return (runs, setting) => show(runs.map((run) => ({ run, setting })));
}

/**
 * @param {HTMLElement} cell
 * @param {string} name
 * @param {string} value
 */
function showCell(cell, name, value) {
  setText(cell.children[0], name);
  setText(cell.children[1], value);
}

/**
 * @param {HTMLElement} cell
 * @param {number} used
 * @param {number | null | undefined} limit
 * @param {(n: number) => string} write
 */
function showBudget(cell, used, limit, write) {
  const limited = typeof limit === "number";
  setText(cell.children[1], limited ? `${write(used)} / ${write(limit)}` : write(used));
  cell.classList.toggle("limited", limited);
  if (!limited) return;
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
function createRow({ run }) {
  const element = stamp("run");
  const [origin, state, why, time, calls, spend, last, pause, kill, clips] =
    [".origin", ".state", ".why", ".time", ".calls", ".spend", ".last", ".pause", ".kill", ".clips"].map((part) => find(part, element));
  const id = run.agent_id;
  const name = run.name || id;
  const label = run.name ? `${name} (${id})` : id;
  const meter = cpuMeter();

  element.dataset.run = id;
  setText(find(".name", element), name);
  find(".name", element).setAttribute("href", storyAddress(id));
  kill.ariaLabel = `Kill ${label}`;

  onCommand(pause, () => (run.paused ? perform("resume", { id }, `Resuming ${name}`) : perform("pause", { id }, `Pausing ${name}`)));
  onPress(find("button", clips), async () => {
    const text = `It can then call ${run.clips?.join(", ")} again. This also lifts a pause.`;
    if (await confirm({ title: `Give ${label} its tools back?`, text, verb: "Give back" })) await perform("unclip", { id }, `Resuming ${name}`);
  });
  onPress(kill, async () => {
    const text = "This ends the run and those below it for good, and stops all their processes.";
    const order = await confirm({ title: `Kill ${label}?`, text, verb: "Kill", now: true });
    if (order) await perform("kill", { ...order, id }, `Killing ${name}`);
  });

  /** @param {Setting} setting */
  function showFigures({ now, measured = now }) {
    const [at, began] = [Date.parse(now), Date.parse(run.created_at)];
    if (run.ended_at) showCell(time, "Ran", span(Date.parse(run.ended_at) - began));
    else if (run.deadline) showCell(time, "Time left", span(Date.parse(run.deadline) - at));
    else showCell(time, "Running", span(at - began));

    showBudget(calls, run.calls, run.max_calls, String);
    if (run.denied) setText(calls.children[1], `${run.calls}, ${run.denied} denied`);
    showBudget(spend, run.spend_usd, run.spend_cap_usd, dollars);
    const nothingKnown = !run.metered && !run.spend_usd && typeof run.spend_cap_usd !== "number";
    if (nothingKnown) setText(spend.children[1], "not metered");
    spend.classList.toggle("unknown", nothingKnown);
    showText(find("small", spend), nothingKnown ? "" : unmetered(run));
    if (run.state === "unreadable") for (const cell of [time, calls, spend]) setText(cell.children[1], "unknown");

    const { processes = [], cpu_seconds = 0, memory_bytes = 0 } = run;
    if (processes.length && !processes.some((process) => process.unmeasured)) {
      showCell(last, "CPU · memory", `${meter(Date.parse(measured), cpu_seconds)} · ${size(memory_bytes)}`);
    } else {
      showCell(last, run.ended_at ? "Ended" : "Started", run.state === "unreadable" ? "unknown" : date(run.ended_at ?? run.created_at));
    }
  }

  /** @param {Row} row */
  function update({ run: latest, setting }) {
    const { condition, depth = 0, parent_id: parent } = (run = latest);
    const under = parent && !depth && `under ${setting.names[parent] ?? parent}`;
    setText(origin, [run.name && id, setting.shared && run.host, under].filter(Boolean).join(" · "));
    element.style.setProperty("--depth", String(Math.min(depth, deepest)));
    element.dataset.tone = condition.tone;
    setText(state, condition.label);
    state.title = `${name} ${condition.text}`;
    const worthSaying = ["warn", "bad"].includes(condition.tone) && condition.text !== `is ${condition.label}`;
    showText(why, worthSaying ? `It ${condition.text}.` : "");
    showFigures(setting);

    const live = run.state === "active" || run.state === "paused";
    const verb = run.paused ? "Resume" : "Pause";
    setText(pause, verb);
    pause.ariaLabel = `${verb} ${label}`;
    pause.hidden = !live;
    kill.hidden = !live && !["stopping", "lost", "unconfirmed", "unreadable"].includes(run.state);
    clips.hidden = !live || !run.clips?.length;
    setText(find("code", clips), run.clips?.join(", ") ?? "");
  }
  return { element, update };
}
