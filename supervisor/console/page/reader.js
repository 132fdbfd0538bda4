// Keeps a costly reading fresh.

import { Refusal } from "./api.js";
import { showText } from "./dom.js";

/**
 * Returns a function that reads what a query selects, and shows it. A new query is read
 * at once. The same one is read again only after a rest that grows with its cost.
 * @template Query, Reply
 * @param {(query: Query) => Promise<Reply>} read
 * @param {(reply: Reply) => void} show
 * @param {HTMLElement} problem says why a reading failed
 * @param {number} rest in milliseconds
 * @returns {(query: Query) => Promise<void>}
 */
export function reader(read, show, problem, rest) {
  let current = { key: "", due: 0 };
  return async (query) => {
    const [key, began] = [JSON.stringify(query), performance.now()];
    if (key === current.key && (began < current.due || document.hidden)) return;
    const reading = (current = { key, due: Infinity });
    try {
      const reply = await read(query);
      if (reading !== current) return;
      showText(problem);
      show(reply);
    } catch (error) {
      if (reading === current) showText(problem, error instanceof Refusal ? error.message : "This could not be read. Trying again…");
    }
    reading.due = performance.now() + Math.max(rest, 5 * (performance.now() - began));
  };
}
