// What has happened: the report's findings, and the runs that have ended.

import { getHistory, getReport } from "./api.js";
import { find, make, plainList, setText, showText, storyAddress } from "./dom.js";
import { count, date, dollars } from "./format.js";
import { onPress } from "./press.js";
import { reader } from "./reader.js";
import { runList } from "./row.js";
import { spendPanel } from "./spend.js";

/** @import { Finding, History, Report } from "./api.js" */

const pageLength = 50;
const mostRuns = 2000;
const firstFindings = 12;

const search = /** @type {HTMLInputElement} */ (find("#search"));
const period = /** @type {HTMLSelectElement} */ (find("#period"));
const showRuns = runList(find("#past"));
const showSpend = spendPanel(find("#report-spend"));
const showFindings = plainList(find("#findings"), drawFinding);
const readReport = reader(getReport, showReport, find("#report .problem"), 2000);
const readRuns = reader(getHistory, showPast, find("#archive .problem"), 2000);
let limit = pageLength;
let allFindings = false;

export function showHistory() {
  const text = search.value.trim();
  find("#report").hidden = text !== "";
  if (!text) readReport({ hours: period.value });
  readRuns({ text, limit: String(limit) });
}

search.oninput = period.onchange = () => {
  limit = pageLength;
  showHistory();
};
onPress(find("#more-runs"), () => {
  limit = Math.min(limit * 4, mostRuns);
  showHistory();
});

/** @param {Finding} finding */
export function drawFinding({ kind, agent_id, name = "", text }) {
  const link = make("a", name);
  if (agent_id) link.setAttribute("href", storyAddress(agent_id));
  const item = make("li", [make("span.kind", kind.replaceAll("_", " ")), link, make("span", text)]);
  item.dataset.tone = ["unconfirmed", "changed", "halted", "outcome_unknown", "failed"].includes(kind) ? "bad" : "warn";
  return item;
}

/** @param {Report} report */
function showReport(report) {
  const { runs, calls, denied, spend_usd, unmetered_runs, attention, since, until } = report;
  const note = unmetered_runs ? `The models of ${count(unmetered_runs, "run")} were not metered.` : "";
  const spend = spend_usd || !unmetered_runs ? dollars(spend_usd) : "not metered";
  [runs, calls, denied].map((n) => n.toLocaleString("en")).concat(spend).forEach((text, i) => setText(find("#totals").children[i].children[1], text));
  const partial = report.partial ? " More runs ended than the page sums up; 'deadbolt report' covers them all." : "";
  setText(find("#covered"), `Runs that were live since ${date(since)}.${partial}`);

  const listed = attention.slice(0, allFindings ? undefined : firstFindings);
  showFindings(listed);
  setText(find("#findings-count"), String(attention.length || ""));
  find("#findings-empty").hidden = attention.length > 0 || report.partial;
  const more = find("#more-findings");
  showText(more, listed.length < attention.length ? `Show ${attention.length - listed.length} more` : "");
  more.onclick = () => {
    allFindings = true;
    showReport(report);
  };
  showSpend({ models: report.models, note, points: report.spending, from: since, to: until });
  find("#report-spend").hidden = runs === 0;
}

/** @param {History} history */
function showPast(history) {
  showRuns(history.runs, history);
  showText(find("#past-empty"), history.runs.length ? "" : search.value.trim() ? "No ended run has that in its name or id." : "No run has ended.");
  find("#more-runs").hidden = history.runs.length < limit || limit === mostRuns;
  find("#past-cut").hidden = history.runs.length < mostRuns;
}
