// Follows the server's state, shows the screen that the address names, and says when it cannot.

import { getState, Refusal } from "./api.js";
import { confirm, perform } from "./commands.js";
import { find, setText, showText } from "./dom.js";
import { clock, day } from "./format.js";
import { showHistory } from "./history.js";
import { showInbox } from "./inbox.js";
import { look, onCommand, onPress } from "./press.js";
import { showRuns } from "./runs.js";
import { createStory } from "./story.js";

/** @import { State } from "./api.js" */
/** @import { View } from "./dom.js" */

// Rests between readings, in milliseconds.
const busyRest = 120;
const idleRest = 1000;

/** @type {State | undefined} */
let last;
/** @type {View<State> | null} */
let story = null;
/** How far down each screen was left. @type {Map<string, number>} */
const scrolled = new Map();

onPress(find("#halt"), async () => {
  const text = "This kills every run, and refuses new ones until you rearm.";
  const order = await confirm({ title: "Halt everything?", text, verb: "Halt", reason: true, now: true });
  if (order) await perform("halt", order, "Halting");
});
onCommand(find("#rearm"), () => perform("rearm", {}, "Rearming"));

function route() {
  const id = new URLSearchParams(location.hash.replace("#/run/", "run=")).get("run");
  const screen = id ? "story" : location.hash === "#/history" ? "history" : "now";
  story = id ? createStory(id) : null;
  find("#story").replaceChildren(...(story ? [story.element] : []));
  for (const name of ["now", "history", "story"]) find(`#${name}`).hidden = name !== screen;
  for (const name of ["now", "history"]) find(`#to-${name}`).ariaCurrent = name === screen ? "page" : null;
  if (last) show(last);
  if (story) find("h2", story.element).focus({ preventScroll: true });
}
route();
addEventListener("hashchange", ({ oldURL, newURL }) => {
  scrolled.set(oldURL, find("main").scrollTop);
  route();
  find("main").scrollTop = scrolled.get(newURL) ?? 0;
});

/** @param {State} state */
function show(state) {
  setText(find("#store"), state.store);
  setText(find("#halt-reason"), state.halt_reason ? `Reason: ${state.halt_reason}` : "");
  showText(find("#incomplete"), state.trouble && `Some processes may be missing: ${state.trouble}`);
  find("#halted").hidden = !state.halted;
  find("#halt").hidden = state.halted;
  find("main").hidden = false;
  showInbox(state);
  showRuns(state);
  story?.update(state);
  if (!find("#history").hidden) showHistory();
  look();
}

/**
 * @param {"Live" | "Halted" | "No store" | "Not connected"} status
 * @param {string} [trouble]
 */
function showStatus(status, trouble) {
  const waiting = status === "Live" && last?.pending.length ? `(${last.pending.length}) ` : "";
  document.title = status === "Live" ? `${waiting}deadbolt` : `deadbolt (${status.toLowerCase()})`;
  document.body.dataset.status = status;
  setText(find("#connection"), status);
  showText(find("#trouble"), trouble);
}

/** @param {unknown} error */
function showFailure(error) {
  const stale = last ? ` What you see is from ${day(last.now)} ${clock(last.now)}.` : "";
  if (!(error instanceof Refusal) || error.code === "closed") {
    const remedy = "Runs go on without it. If it was closed, run 'deadbolt console' and open its new link.";
    showStatus("Not connected", `The console does not answer. ${remedy}${stale}`);
  } else if (error.code === "unauthorized") {
    showStatus("Not connected", `This link is not valid. Open the one that 'deadbolt console' printed: each start makes a new one.${stale}`);
  } else {
    // Halting still stops processes when the store is of no use.
    find("#halt").hidden = false;
    showStatus("No store", `The store cannot be read: ${error.message}. Try 'deadbolt doctor'.${stale}`);
  }
}

for (let connected = false; ; ) {
  try {
    // A browser has few connections to share, so a tab out of sight holds none.
    last = await getState(connected && !document.hidden ? last : undefined);
    connected = true;
    showStatus(last.halted ? "Halted" : "Live");
    show(last);
  } catch (error) {
    connected = false;
    showFailure(error);
  }
  await new Promise((wake) => setTimeout(wake, connected && !document.hidden ? busyRest : idleRest));
}
