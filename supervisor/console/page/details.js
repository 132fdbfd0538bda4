// What a run unfolds to: its processes and its timeline.

import { getTimeline, Refusal } from "./api.js";
import { find, keyedList, onPress, setText, stamp } from "./dom.js";
import { clock, cpuTime, size } from "./format.js";

/** @import { Event, Process } from "./api.js" */
/** @import { View } from "./dom.js" */
/** @import { Row } from "./runs.js" */

const mostProcesses = 500;
const deepest = 12;
const firstRecords = 200;
const mostRecords = 10_000;

/** @type {Record<string, [label: string, tone?: string]>} */
const eventNames = {
  allow: ["allowed", "good"],
  deny: ["denied", "bad"],
  withheld: ["withheld", "warn"],
  unreadable: ["unreadable", "bad"],
  lease: ["started"],
  adopt: ["adopted"],
  request: ["asked", "warn"],
  request_deny: ["refused", "bad"],
  approve: ["approved"],
  action_approve: ["approved"],
  action_consume: ["grant used"],
  action_revoke: ["revoked"],
  pause: ["paused", "warn"],
  resume: ["resumed"],
  clip: ["clipped", "warn"],
  kill: ["ended"],
  outcome_unknown: ["no answer", "warn"],
};

/**
 * @param {string} id
 * @returns {View<Row>}
 */
export function createDetails(id) {
  const element = stamp("details");
  const showProcesses = keyedList(find("tbody", element), (process) => process.pid, createProcess);
  const showEvents = keyedList(find("ol", element), (event) => `${event.seq} ${event.count}`, createEvent);
  let wanted = { seq: -1, records: firstRecords };
  let shown = wanted;
  let loading = false;

  async function load() {
    if (loading) return;
    loading = true;
    try {
      while (shown !== wanted) {
        const asked = wanted;
        const { events, earlier } = await getTimeline(id, asked.records);
        showEvents(events);
        find(".earlier", element).hidden = !earlier || asked.records === mostRecords;
        shown = asked;
      }
      setText(find(".problem", element), "");
    } catch (error) {
      setText(find(".problem", element), error instanceof Refusal ? error.message : "could not be read");
    }
    loading = false;
  }

  onPress(find(".earlier", element), () => {
    wanted = { ...wanted, records: Math.min(wanted.records * 4, mostRecords) };
    load();
  });

  return {
    element,
    update({ run, seq }) {
      const count = run.processes.length;
      const cut = count > mostProcesses ? `, the first ${mostProcesses} shown` : "";
      setText(find(".stop", element), run.stop ?? "");
      find(".stop", element).hidden = !run.stop;
      find(".processes", element).hidden = count === 0;
      setText(find(".processes h3", element), `${count} ${count === 1 ? "process" : "processes"} (${run.containment})${cut}`);
      showProcesses(run.processes.slice(0, mostProcesses));
      if (seq !== wanted.seq) wanted = { ...wanted, seq };
      load();
    },
  };
}

/** @returns {View<Process>} */
function createProcess() {
  const element = stamp("process");
  return {
    element,
    update({ name, pid, depth, cpu_seconds, memory_bytes, unmeasured }) {
      element.style.setProperty("--depth", String(Math.min(depth, deepest)));
      const usage = unmeasured ? ["unknown", "unknown"] : [cpuTime(cpu_seconds), size(memory_bytes)];
      [name, String(pid), ...usage].forEach((text, i) => setText(element.children[i], text));
    },
  };
}

/**
 * @param {Event} event
 * @returns {View<Event>}
 */
function createEvent({ time, count, what, tool, dest, code, why }) {
  const element = stamp("event");
  const [label, tone] = eventNames[what] ?? [what.replaceAll("_", " ")];
  setText(find("time", element), clock(time));
  find("time", element).title = time;
  setText(find(".what", element), label);
  find(".what", element).dataset.tone = tone ?? "";
  setText(find(".call", element), dest ? `${tool} → ${dest}` : tool);
  setText(find(".count", element), count > 1 ? `×${count}` : "");
  setText(find(".why", element), [code, why].filter(Boolean).join(": "));
  return { element, update() {} };
}
