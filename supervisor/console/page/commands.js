// Asking before a command, and reporting its result.

import { post, Refusal } from "./api.js";
import { find, setText, showText, stamp } from "./dom.js";
import { clock } from "./format.js";
import { onPress } from "./press.js";

/** @import { Order, Result } from "./api.js" */

const dialog = /** @type {HTMLDialogElement} */ (find("#confirm"));
const form = /** @type {HTMLFormElement} */ (find("form", dialog));
onPress(find("#confirm-cancel"), () => dialog.close());

/**
 * Returns what the operator filled in, or null if they backed out.
 * @param {{title: string, text: string, verb: string, call?: string, reason?: boolean, now?: boolean}} question
 * @returns {Promise<Order | null>}
 */
export async function confirm({ title, text, verb, call, reason, now }) {
  setText(find("#confirm-title"), title);
  setText(find("#confirm-text"), text);
  showText(find("#confirm-call"), call);
  setText(find("#confirm-yes"), verb);
  find("#confirm-reason").hidden = !reason;
  find("#confirm-now").hidden = !now;
  form.reset();
  dialog.returnValue = "";
  dialog.showModal();
  find(reason ? "#confirm-reason input" : "#confirm-cancel").focus();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  const fields = new FormData(form);
  return dialog.returnValue ? { reason: String(fields.get("reason")).toWellFormed(), now: fields.has("now") } : null;
}

/**
 * Runs a command. Its result stays on show until the next, or if it failed
 * until it is dismissed.
 * @param {string} command
 * @param {Order} order
 * @param {string} doing what to say meanwhile
 * @returns {Promise<boolean>} whether it succeeded
 */
export async function perform(command, order, doing) {
  const notice = stamp("result");
  setText(find("strong", notice), `${doing}…`);
  onPress(find("button", notice), () => notice.remove());
  document.querySelectorAll("#results :is(.done, .unchanged)").forEach((old) => old.remove());
  find("#results").prepend(notice);

  /** @type {Result} */
  const result = await post(command, order).catch((error) => ({
    error: error instanceof Refusal ? error.message : "The console did not answer, so this may or may not have happened.",
    stops: [],
  }));
  notice.className = !result.done ? "failed" : result.unchanged ? "unchanged" : "done";
  setText(find("time", notice), clock(Date.now()));
  setText(find("strong", notice), result.done ?? `${doing} failed.`);
  setText(find("p", notice), [result.error ?? [], result.stops].flat().join("\n"));
  find("#results").prepend(notice); // even if it was dismissed meanwhile
  return Boolean(result.done);
}
