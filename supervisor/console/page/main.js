// Follows the server's state, and says so when it cannot.

import { getState, Refusal } from "./api.js";
import { confirm, perform } from "./commands.js";
import { find, onPress, setText } from "./dom.js";
import { clock } from "./format.js";
import { showInbox } from "./inbox.js";
import { showRuns } from "./runs.js";

/** @import { State } from "./api.js" */

// Rests between readings, in milliseconds.
const busyRest = 120;
const idleRest = 1000;

onPress(find("#halt"), async () => {
  const text = "This kills every run, and refuses new ones until you rearm.";
  const order = await confirm({ title: "Halt everything?", text, verb: "Halt", reason: true, now: true });
  if (order) await perform("halt", order, "Halting");
});
onPress(find("#rearm"), () => perform("rearm", {}, "Rearming"));

/** @param {State} state */
function show(state) {
  document.title = state.pending.length ? `(${state.pending.length}) deadbolt` : "deadbolt";
  setText(find("#store"), state.store);
  setText(find("#halt-reason"), state.halt_reason ? `Reason: ${state.halt_reason}` : "");
  setText(find("#incomplete"), `Some processes may be missing below: ${state.trouble ?? ""}`);
  find("#incomplete").hidden = !state.trouble;
  find("#halted").hidden = !state.halted;
  find("#halt").hidden = state.halted;
  find("main").hidden = false;
  showInbox(state);
  showRuns(state);
}

/**
 * @param {string} status
 * @param {string} [trouble]
 */
function showConnection(status, trouble = "") {
  setText(find("#connection"), status);
  setText(find("#trouble"), trouble);
  find("#trouble").hidden = !trouble;
  document.body.classList.toggle("offline", Boolean(trouble));
}

/**
 * @param {unknown} error
 * @param {State} [last]
 */
function showFailure(error, last) {
  const stale = last ? ` What you see is from ${clock(last.now)}.` : "";
  document.title = "deadbolt (not connected)";
  if (!(error instanceof Refusal)) {
    showConnection("Not connected", `The connection to deadbolt console is lost. Trying again.${stale}`);
  } else if (error.code === "unauthorized") {
    showConnection("Not connected", `This link is not valid. Open the one that deadbolt console printed: each start makes a new one.${stale}`);
  } else {
    // Halting still stops processes when the store is of no use.
    find("#halt").hidden = false;
    showConnection("No store", `The store cannot be read: ${error.message}.${stale}`);
  }
}

/** @type {State | undefined} */
let last;
for (let connected = false; ; ) {
  try {
    // A browser has few connections to share, so a tab out of sight holds none.
    last = await getState(connected && !document.hidden ? last : undefined);
    connected = true;
    show(last);
    showConnection("Live");
  } catch (error) {
    connected = false;
    showFailure(error, last);
  }
  await new Promise((wake) => setTimeout(wake, connected && !document.hidden ? busyRest : idleRest));
}
