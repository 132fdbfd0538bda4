// One run's page: what deadbolt show tells, with its processes and its log.

import { getLog, getStory } from "./api.js";
import { find, keyedList, make, plainList, setText, showText, stamp, storyAddress } from "./dom.js";
import { clock, count, cpuTime, date, day, dollars, size, span } from "./format.js";
import { drawFinding } from "./history.js";
import { onPress } from "./press.js";
import { reader } from "./reader.js";
import { runList } from "./row.js";
import { spendPanel } from "./spend.js";

/** @import { Line, Mention, Process, State, Story } from "./api.js" */
/** @import { View } from "./dom.js" */

const mostProcesses = 500;
const deepest = 12;
const firstLines = 150;
const mostLines = 10_000;
const mostMentions = 12;

/** @type {Record<string, string>} */
const tones = { denied: "bad", refused: "bad", unanswered: "bad", failed: "warn", waiting: "warn", withheld: "warn" };

/**
 * @param {string} id
 * @returns {View<State>}
 */
export function createStory(id) {
  const element = stamp("story");
  const part = (/** @type {string} */ selector) => find(selector, element);
  const search = /** @type {HTMLInputElement} */ (part("input"));
  const log = /** @type {HTMLDetailsElement} */ (part(".log"));
  const [showRow, showNested] = [runList(part(".itself")), runList(part(".nested ul"))];
  const showFindings = plainList(part(".findings"), drawFinding);
  const showFacts = plainList(part(".facts"), (/** @type {string[]} */ [name, text]) => make("div", [make("dt", name), make("dd", text)]));
  const showSpend = spendPanel(part(".spending"));
  const showLines = plainList(part(".steps ol"), drawLine);
  const showProcesses = keyedList(part(".processes tbody"), (process) => process.pid, createProcess);
  const readStory = reader(getStory, show, part(".problem"), 1000);
  const readLog = reader(getLog, showLog, part(".log .note"), 2000);
  let lines = firstLines;

  function read() {
    readStory({ run: id, lines: String(lines), text: search.value.trim() });
    if (log.open) readLog({ run: id });
  }
  search.oninput = log.ontoggle = read;
  onPress(part(".more"), () => {
    lines = Math.min(lines * 8, mostLines);
    read();
  });
  setText(part("h2"), id);

  /** @param {Story} story */
  function show(story) {
    const { run, bill, names } = story;
    part(".told").hidden = false;
    setText(part("h2"), `${run.name || id} ${run.condition.text}.`);
    part("h2").dataset.tone = run.condition.tone;
    showText(part(".parent"), run.parent_id && `Under ${names[run.parent_id] ?? run.parent_id}`);
    part(".parent").setAttribute("href", storyAddress(run.parent_id));
    const untold = story.attention.filter((finding) => finding.agent_id !== id || finding.text !== run.condition.text);
    showFindings(untold.map((finding) => (finding.agent_id === id ? { ...finding, name: "" } : finding)));
    showFacts(factsOf(story).filter(([, text]) => text));
    const note = bill.meter_gap ? `Not metered: ${bill.meter_gap}.` : !bill.metered ? "Models were not metered." : "";
    const silent = bill.models.length ? "" : "No model request reached the meter.";
    showSpend({ models: bill.models, note: note || silent, points: story.spending, from: run.created_at, to: run.ended_at ?? story.now });
    showNested(story.nested, story);
    part(".nested").hidden = story.nested.length === 0;

    const days = story.lines.map((line) => day(line.time));
    showLines(story.lines.map((line, i) => ({ ...line, day: days[i] === days[i - 1] ? "" : days[i] })));
    part(".more").hidden = lines === mostLines || !story.lines.some((line) => line.gap);
    const notes = [
      story.pruned && "Its records have been pruned.",
      !story.pruned && !story.lines.length && (search.value ? "No step matches." : "No call reached the gate."),
      story.denials_unlisted && `${count(story.denials_unlisted, "more denial")} were only counted.`,
      !story.recorded && "To see each call's command, file and outcome, start a run with --record.",
    ];
    showText(part(".steps .note"), notes.filter(Boolean).join(" "));
  }

  /** @param {{text: string, cut: boolean}} tail */
  function showLog({ text, cut }) {
    const box = part(".log pre");
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    showText(box, text);
    showText(part(".log .note"), cut ? "This is its end; 'deadbolt logs' prints all that is kept." : text ? "" : "The log is empty.");
    if (atEnd) box.scrollTop = box.scrollHeight;
  }

  return {
    element,
    update(state) {
      const live = state.runs.filter((run) => run.agent_id === id);
      const { processes = [], containment = "" } = live[0] ?? {};
      const cut = processes.length > mostProcesses ? `, the first ${mostProcesses} shown` : "";
      showRow(live, state);
      part(".processes").hidden = processes.length === 0;
      setText(part(".processes h3"), `${count(processes.length, "process", "processes")} (${containment})${cut}`);
      showProcesses(processes.slice(0, mostProcesses));
      read();
    },
  };
}

/** @param {Mention[]} mentions */
function listed(mentions) {
  const names = mentions.slice(0, mostMentions).map(({ name, count }) => (count > 1 ? `${name} ×${count}` : name));
  return names.join(", ") + (mentions.length > mostMentions ? ` and ${mentions.length - mostMentions} more` : "");
}

/** @param {Story} story */
function factsOf({ run, now, limits, calls, failed, denied, stop = "", ...story }) {
  const length = span(Date.parse(run.ended_at ?? now) - Date.parse(run.created_at));
  const when = run.ended_at ? `from ${date(run.created_at)} to ${date(run.ended_at)}` : `since ${date(run.created_at)}`;
  return [
    ["Run", [run.agent_id, run.host].filter(Boolean).join(" on ")],
    ["Ran", run.state === "unreadable" ? "" : `${length}, ${when}`],
    ["Stop", stop],
    ["Limits", limits.join("\n")],
    ["Used", [count(calls, "call"), failed && `${failed} failed`, denied && `${denied} denied`].filter(Boolean).join(", ")],
    ["Changed", listed(story.files_changed)],
    ["Read", listed(story.files_read)],
    ["Hosts", listed(story.hosts)],
    ["Denied hosts", listed(story.hosts_denied)],
    ["Programs", listed(story.programs)],
  ];
}

/** @param {Line & {day: string}} line */
function drawLine({ time, day, who, status, exit_code, tool, subject, why, steps, gap, approved, seconds, cost_usd }) {
  const notes = [steps > 1 && !gap && `×${steps}`, approved && "approved", seconds >= 2 && span(seconds * 1000), cost_usd && dollars(cost_usd)];
  const word = gap ? `${steps} more` : exit_code ? `exit ${exit_code}` : status.replace("not_held", "asked");
  const call = [make("span.who", who), make("strong", tool), make(status ? "span.mono" : "span", subject, Boolean(status))];
  const item = make("li", [
    make("span.day", day),
    make("time.quiet", clock(time)),
    make("span.what", word),
    make("span.call", [...call, make("span.quiet", notes.filter(Boolean).join(", "))]),
    make("span.why.quiet", why),
  ]);
  item.dataset.tone = (!gap && tones[status]) || "";
  return item;
}

/** @returns {View<Process>} */
function createProcess() {
  const element = make("tr", Array.from({ length: 4 }, () => make("td", "")));
  return {
    element,
    update({ name, pid, depth, cpu_seconds, memory_bytes, unmeasured }) {
      element.style.setProperty("--depth", String(Math.min(depth, deepest)));
      const usage = unmeasured ? ["unknown", "unknown"] : [cpuTime(cpu_seconds), size(memory_bytes)];
      [name, String(pid), ...usage].forEach((text, i) => setText(element.children[i], text));
    },
  };
}
