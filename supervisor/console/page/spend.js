// Spend by model, and over time.

import { find, make, plainList, setText, showText, stamp } from "./dom.js";
import { date, dollars, tokens } from "./format.js";

/** @import { Bill, Model, Point } from "./api.js" */

/**
 * Says what an amount leaves out, if anything.
 * @param {Pick<Bill, "metered" | "meter_gap">} bill
 */
export function unmetered({ metered, meter_gap }) {
  return meter_gap ? "+ some not metered" : metered ? "" : "+ models not metered";
}

/** @param {Model} model */
function drawModel({ model, requests, tokens: t, cost_usd, estimated_usd, unknown_model, list_price }) {
  const marks = [
    estimated_usd && `${dollars(estimated_usd)} estimated`,
    unknown_model && "unknown model, priced high",
    list_price && "list price under a subscription",
  ];
  const name = make("td", [make("span.mono", model), make("small", marks.filter(Boolean).join("; "))]);
  const figures = [String(requests), ...[t.input, t.cache_read, t.cache_write, t.output].map(tokens), dollars(cost_usd)];
  return make("tr", [name, ...figures.map((figure) => make("td", figure))]);
}

/**
 * Fills parent with a table of models and a chart, and returns what updates them.
 * @param {HTMLElement} parent
 * @returns {(spend: {models: Model[], note: string, points: Point[], from: string, to: string}) => void}
 */
export function spendPanel(parent) {
  parent.append(stamp("spend"));
  const showModels = plainList(find("tbody", parent), drawModel);
  return ({ models, note, points, from, to }) => {
    showModels(models);
    find(".models", parent).hidden = models.length === 0;
    showText(find(".note", parent), note);
    const total = points.at(-1)?.spend_usd ?? 0;
    find("figure", parent).hidden = total === 0;
    if (total === 0) return;

    const [start, end] = [Date.parse(from), Date.parse(to)];
    const across = (/** @type {string} */ time) => Math.min(100, Math.max(0, (100 * (Date.parse(time) - start)) / (end - start || 1)));
    const line = `M0 100${points.map((point) => `H${across(point.time)}V${100 - (100 * point.spend_usd) / total}`).join("")}H100`;
    find(".line", parent).setAttribute("d", line);
    find(".area", parent).setAttribute("d", `${line}V100Z`);
    find("svg", parent).ariaLabel = `Spend rose to ${dollars(total)} between ${date(from)} and ${date(to)}`;
    setText(find(".total", parent), dollars(total));
    setText(find(".from", parent), date(from));
    setText(find(".to", parent), date(to));
  };
}
