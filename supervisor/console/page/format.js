/**
 * Writes a duration in its two largest units.
 * @param {number} milliseconds
 */
export function span(milliseconds) {
  const s = Math.floor(Math.max(0, milliseconds) / 1000);
  /** @type {(unit: number, wrap: number) => string} */
  const part = (unit, wrap) => String(Math.floor(s / unit) % wrap).padStart(2, "0");
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${part(1, 60)}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${part(60, 60)}m`;
  return `${Math.floor(s / 86400)}d ${part(3600, 24)}h`;
}

/** @param {number} seconds */
export function cpuTime(seconds) {
  return seconds < 60 ? `${seconds.toFixed(1)}s` : span(seconds * 1000);
}

/** @param {number} bytes */
export function size(bytes) {
  return bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}

/**
 * Writes an amount exactly: $5, $0.40, $0.000125.
 * @param {number} amount
 */
export function dollars(amount) {
  return `$${Number.isInteger(amount) ? amount : amount.toFixed(6).replace(/0{1,4}$/, "")}`;
}

/**
 * Writes the time of day, where the browser is.
 * @param {string | number} time
 */
export function clock(time) {
  return new Date(time).toTimeString().slice(0, 8);
}

const days = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short" });

/**
 * Writes a day, with its year unless that is this one.
 * @param {string} time
 */
export function day(time) {
  const then = new Date(time);
  return days.format(then).replace(",", "") + (then.getFullYear() === new Date().getFullYear() ? "" : ` ${then.getFullYear()}`);
}

/** @param {string} time */
export function date(time) {
  return `${day(time)} ${clock(time).slice(0, 5)}`;
}

/**
 * @param {number} n
 * @param {string} one
 */
export function count(n, one, many = `${one}s`) {
  return `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
}

/** @param {number} n */
export function tokens(n) {
  return n < 10_000 ? String(n) : n < 999_500 ? `${Math.round(n / 1e3)}K` : `${(n / 1e6).toFixed(1)}M`;
}
