// All text reaches the page through setText, and so stays text.

/**
 * @param {string} selector
 * @param {ParentNode} [root]
 */
export function find(selector, root = document) {
  return /** @type {HTMLElement} */ (root.querySelector(selector));
}

/** @param {string} name of a template in index.html */
export function stamp(name) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(`${name}-template`));
  return /** @type {HTMLElement} */ (document.importNode(template.content.children[0], true));
}

const letter = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]";
const word = new RegExp(`(${letter}+)`, "u");
const phrase = new RegExp(`(^${letter}[^ ]* .*|${letter}+(?:[,.:!?]? [ \\d]*${letter}+)*)`, "u");

/**
 * Right-to-left text is isolated, so that it reads correctly and moves nothing around
 * it. In a command only a quoted phrase is joined: its other words keep their order.
 * Unchanged text is left alone, so that a selection outlasts an update.
 * @param {Element} element
 * @param {string} text
 * @param {boolean} [isCommand]
 */
export function setText(element, text, isCommand) {
  if (element.textContent === text) return;
  element.textContent = word.test(text) ? "" : text;
  if (element.textContent === text) return;
  (isCommand ? text.split(/("[^"]*"|'[^']*')/) : [text]).forEach((part, quoted) =>
    part.split(isCommand && quoted % 2 === 0 ? word : phrase).forEach((piece, matched) => {
      element.append(matched % 2 ? Object.assign(document.createElement("bdi"), { dir: "rtl", textContent: piece }) : piece);
    }),
  );
}

/**
 * Makes an element that holds text or other elements.
 * @param {string} tag with any class, as in "span.quiet"
 * @param {string | Node[]} content
 * @param {boolean} [isCommand]
 */
export function make(tag, content, isCommand) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  if (typeof content === "string") setText(element, content, isCommand);
  else element.append(...content);
  return element;
}

/**
 * Shows text, or hides the element if there is none.
 * @param {HTMLElement} element
 * @param {string} [text]
 */
export function showText(element, text = "") {
  setText(element, text);
  element.hidden = !text;
}

/** @param {string} id */
export function storyAddress(id) {
  return `#/run/${encodeURIComponent(id)}`;
}

/**
 * @template T
 * @typedef {{element: HTMLElement, update: (item: T) => void}} View
 */

/**
 * Returns a function that makes parent show a list. An item keeps its element
 * from one call to the next, and with it the focus and the scroll position.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string | number} keyOf
 * @param {(item: T) => View<T>} create
 * @returns {(items: T[]) => void}
 */
export function keyedList(parent, keyOf, create) {
  /** @type {Map<string | number, View<T>>} */
  const views = new Map();
  return (items) => {
    const keys = new Set(items.map(keyOf));
    for (const [key, { element }] of views) {
      if (keys.has(key)) continue;
      if (element.contains(document.activeElement)) passFocusOn(element);
      element.remove();
      views.delete(key);
    }
    let next = parent.firstElementChild;
    for (const item of items) {
      const view = views.get(keyOf(item)) ?? create(item);
      views.set(keyOf(item), view);
      if (view.element === next) next = next.nextElementSibling;
      else parent.insertBefore(view.element, next);
      view.update(item);
    }
  };
}

/**
 * Gives the focus to an item's neighbour: never to its button, where a second Enter would press it.
 * @param {HTMLElement} item
 */
function passFocusOn(item) {
  const heir = item.nextElementSibling ?? item.previousElementSibling ?? item.closest("section")?.querySelector("h2");
  if (!(heir instanceof HTMLElement)) return;
  heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/**
 * A keyedList of items that never change, and so are their own keys.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => HTMLElement} draw
 * @returns {(items: T[]) => void}
 */
export function plainList(parent, draw) {
  /** @type {(entries: [number, T][]) => void} */
  const show = keyedList(parent, JSON.stringify, ([, item]) => ({ element: draw(item), update() {} }));
  return (items) => show([...items.entries()]);
}
