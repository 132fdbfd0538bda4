// A press counts only if the operator can have seen what it lands on.

import { find } from "./dom.js";

/** How long, in milliseconds, it takes to notice a change. It is longer than a double click. */
const settleTime = 600;

/** @typedef {{label: string, place: string, namedAt: number, placedAt: number}} Sighting */

/** @type {WeakMap<Element, Sighting>} */
const sightings = new WeakMap();
let questionChangedAt = -Infinity;

/**
 * Notes since when a button has said what it says, and stood where it stands on the screen.
 * @param {Element} button
 */
function sight(button) {
  const now = performance.now();
  const box = !document.hidden && button.checkVisibility({ contentVisibilityAuto: true }) ? button.getBoundingClientRect() : null;
  const [label, place] = [`${button.textContent}`, box ? `${Math.round(box.x)} ${Math.round(box.y)}` : ""];
  const last = sightings.get(button);
  const namedAt = last?.label === label ? last.namedAt : now;
  const sighting = { label, place, namedAt, placedAt: last?.place === place ? Math.max(last.placedAt, namedAt) : now };
  sightings.set(button, sighting);
  return sighting;
}

/** Marks what would refuse a press. Whatever moves unseen by this is caught at the press. */
export function look() {
  const settled = performance.now() - settleTime;
  const buttons = [...document.querySelectorAll("[data-guarded]:not([hidden])")];
  buttons.map(sight).forEach(({ placedAt }, i) => buttons[i].toggleAttribute("data-settling", placedAt > settled));
  document.body.toggleAttribute("data-settling", questionChangedAt > settled);
}
setInterval(look, 100);
addEventListener("scroll", look, true);

// The second tap of a pair, or a key that is held, must neither answer a question that
// has just opened nor reach what lay under one that has just closed.
new MutationObserver(() => {
  questionChangedAt = performance.now();
  look();
}).observe(find("dialog"), { attributeFilter: ["open"] });
addEventListener("click", (event) => {
  if (event.timeStamp - questionChangedAt >= settleTime) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" || (event.key === " " && event.target instanceof HTMLButtonElement);
  if (event.repeat && presses) event.preventDefault();
}, true);

/**
 * Unlike the disabled attribute, this lets a button keep the focus.
 * @param {HTMLElement} button
 * @param {boolean} enabled
 */
export function enable(button, enabled) {
  button.ariaDisabled = String(!enabled);
}

/**
 * For a button that changes only the page, or asks first.
 * @param {HTMLElement} button
 * @param {(event: MouseEvent) => unknown} action
 */
export function onPress(button, action) {
  button.addEventListener("click", (event) => button.ariaDisabled === "true" || action(event));
}

/**
 * For a button that acts without asking. It does one thing at a time, and nothing
 * just after it has changed its meaning or come under the pointer.
 * @param {HTMLElement} button
 * @param {() => Promise<unknown>} action
 */
export function onCommand(button, action) {
  button.dataset.guarded = "";
  onPress(button, async ({ detail: clicks, timeStamp }) => {
    const { namedAt, placedAt } = sight(button);
    if (clicks > 1 || button.ariaBusy) return;
    if (timeStamp - (clicks ? placedAt : namedAt) < settleTime) {
      button.dataset.refused = "";
      setTimeout(() => delete button.dataset.refused, 2000);
      return;
    }
    delete button.dataset.refused;
    button.ariaBusy = "true";
    await action();
    button.ariaBusy = null;
  });
}
