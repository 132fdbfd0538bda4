// The requests that wait for approval.

import { getReview } from "./api.js";
import { confirm, perform } from "./commands.js";
import { find, keyedList, make, setText, showText, stamp, storyAddress } from "./dom.js";
import { count, date, dollars, span } from "./format.js";
import { enable, onCommand, onPress } from "./press.js";

/** @import { Field, Request, Review, State } from "./api.js" */
/** @import { View } from "./dom.js" */
/** @typedef {Request & {who: string, age: number}} Card */

const pageLength = 12;
/** More lines than fit a card that is not expanded. */
const cardLines = 60;
const hostEnd = 160;

const showCards = keyedList(find("#requests"), (card) => card.request_id, createCard);
let shown = pageLength;

/** @param {State} state */
export function showInbox(state) {
  const { pending, names, now } = state;
  const more = find("#more-requests");
  more.onclick = () => {
    shown += pageLength;
    showInbox(state);
  };
  showText(more, pending.length > shown ? `Show more: ${pending.length - shown} not shown` : "");
  setText(find("#inbox-count"), String(pending.length || ""));
  showText(find("#waiting"), String(pending.length || ""));
  find("#inbox-empty").hidden = pending.length > 0;
  showCards(
    pending.slice(0, shown).map((request) => ({
      ...request,
      who: names[request.agent_id] ?? request.agent_id,
      age: Date.parse(now) - Date.parse(request.created_at),
    })),
  );
}

/**
 * @param {Field} field
 * @param {boolean} whole
 */
function drawField({ name, form, lines }, whole) {
  if (form === "value") return make("div.field.value", [make("dt", name), make("dd", lines[0])]);
  const drawn = lines.slice(0, whole ? undefined : cardLines).map((line) => {
    const sign = form === "diff" ? { "+": ".added", "-": ".removed" }[line[0]] : undefined;
    return make(`div${sign ?? ""}`, line, form === "command");
  });
  return make(`div.field.${form}`, [make("dt", name), make("dd", drawn)]);
}

/**
 * @param {Card} request
 * @returns {View<Card>}
 */
function createCard({ request_id: id, agent_id, tool, dest, cost_usd, created_at, who }) {
  const element = stamp("request");
  const [approve, fields, expand, remark] = [".approve", ".fields", ".expand", ".remark"].map((part) => find(part, element));
  setText(find(".id", element), id);
  setText(find(".tool", element), tool);
  setText(find(".who", element), who);
  find(".who", element).setAttribute("href", storyAddress(agent_id));
  find(".age", element).title = date(created_at);
  showText(find(".cost", element), cost_usd ? `Costs ${dollars(cost_usd)}` : "");
  element.ariaLabel = `${tool} for ${who}`;
  approve.ariaLabel = `Approve once: ${tool} for ${who}`;
  find(".deny", element).ariaLabel = `Deny ${tool} for ${who}`;
  enable(approve, false);
  const longHost = dest !== null && dest.length > hostEnd;
  element.classList.toggle("long-host", longHost);

  /** @type {Review} */
  let review = { summary: "", fields: [] };
  /** The request's reason when its review was asked for: the review's note depends on it. @type {string | null} */
  let reviewed = null;
  let whole = false;

  function draw() {
    const host = longHost && !whole ? `…${dest.slice(-hostEnd)}` : dest || '""'; // its end says whose it is
    showText(find(".dest", element), dest === null ? "" : host);
    fields.replaceChildren(...review.fields.map((field) => drawField(field, whole)));
    element.classList.toggle("whole", whole);
    offerRest();
  }

  function offerRest() {
    const lines = review.fields.reduce((sum, field) => sum + field.lines.length, 0);
    const cut = fields.scrollHeight > fields.clientHeight;
    element.classList.toggle("cut", cut);
    expand.ariaExpanded = String(whole);
    setText(expand, whole ? "Collapse" : cut ? `There is more: show all ${count(lines, "line")}` : "Expand");
    expand.hidden = !cut && !longHost && !whole && review.fields.every((field) => field.form === "value");
  }
  new ResizeObserver(() => requestAnimationFrame(offerRest)).observe(fields);

  /** @param {string} reason */
  async function load(reason) {
    reviewed = reason;
    try {
      review = await getReview(id);
      showText(remark, review.note);
      draw();
      enable(approve, true);
    } catch {
      reviewed = null;
      showText(remark, "The call could not be read. Trying again…");
    }
  }

  onPress(expand, () => {
    whole = !whole;
    draw();
    if (!whole) element.scrollIntoView({ block: "nearest" });
  });
  onCommand(approve, async () => enable(approve, !(await perform("approve", { id }, `Approving ${tool} for ${who}`))));
  onPress(find(".deny", element), async () => {
    const text = "The agent is told your reason. For an hour, repeats of this call ask nobody.";
    const order = await confirm({ title: `Deny ${tool} for ${who}?`, call: review.summary, text, verb: "Deny", reason: true });
    if (order) await perform("deny", { ...order, id }, `Denying ${tool} for ${who}`);
  });

  return {
    element,
    update({ age, reason = "" }) {
      setText(find(".age", element), `${span(age)} ago`);
      if (reviewed !== reason) load(reason);
    },
  };
}
