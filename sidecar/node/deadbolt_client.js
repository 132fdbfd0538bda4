#!/usr/bin/env node
// The deadbolt client for Node.js: one file, so that it can also be copied into
// a project. deadbolt_client.d.ts documents the API.
"use strict";

/** @import * as Api from "./deadbolt_client" */

const http = require("node:http");
const path = require("node:path");
const util = require("node:util");

const VERSION = "0.0.0-dev"; // set by the release

/** @type {typeof Api.admit} */
function admit(agentId, tool, dest, costUsd, args) {
  const body = { agent_id: agentId, tool, dest: dest ?? undefined };
  return decide(() => ["/admit", { ...body, cost_usd: dollars(costUsd), ...argumentMembers(args) }]);
}

/** @type {typeof Api.dispatch} */
async function dispatch(agentId, tool, body, dest, costUsd, args) {
  requireFunction(body);
  const decision = await admit(agentId, tool, dest, costUsd, args);
  if (decision.decision !== "allow") return { executed: false, decision };
  return { executed: true, decision, result: await body() };
}

/** @type {typeof Api.prepareAction} */
function prepareAction(agentId, tool, args, dest = null, ttlSecs = 300) {
  if (!Number.isInteger(ttlSecs) || ttlSecs < 1 || ttlSecs > 86400) {
    throw new TypeError("ttlSecs must be an integer from 1 to 86400");
  }
  const nonce = require("node:crypto").randomBytes(32).toString("hex");
  const expires_at = Math.floor(Date.now() / 1000) + ttlSecs;
  return snapshot({ version: 1, agent_id: agentId, tool, dest, arguments: args, nonce, expires_at });
}

/** @type {typeof Api.admitAction} */
async function admitAction(action, costUsd) {
  return (await dispatchAction(action, () => {}, costUsd)).decision;
}

/** @type {typeof Api.dispatchAction} */
async function dispatchAction(action, body, costUsd) {
  requireFunction(body);
  let copy = action;
  const decision = await decide(() => {
    copy = snapshot(action);
    const cost = dollars(costUsd);
    return [cost === undefined ? "/admit-action" : `/admit-action?cost_usd=${encodeURIComponent(cost)}`, copy];
  });
  if (decision.decision !== "allow") return { executed: false, decision };
  return { executed: true, decision, result: await body(copy.arguments) };
}

/** @type {typeof Api.ensure} */
async function ensure(agentId, options) {
  const { activityRenewal } = Object.fromEntries(members("options", options ?? {}));
  requireKnown("ensure", options, "activityRenewal");
  return request("/ensure", { agent_id: agentId, activity_renewal: activityRenewal ?? undefined }).catch(denial);
}

const POLICY_FIELDS = "tools dest offline_tools irreversible deny ask command_check spend_cap max_calls prices record";

/** @type {typeof Api.policy} */
async function policy(agentId, fields) {
  requireKnown("policy", fields, POLICY_FIELDS);
  try {
    const given = members("a policy", fields ?? {}).filter(([, value]) => value !== null);
    return await request("/policy", { ...Object.fromEntries(given), agent_id: agentId });
  } catch (error) {
    return denial(error);
  }
}

/** @type {typeof Api.spend} */
function spend(agentId, usd) {
  return request("/spend", { agent_id: agentId, usd }).catch(denial);
}

/** @type {typeof Api.registerChild} */
function registerChild(parent, child, swarmTaskId) {
  return request("/register_child", { parent, child, swarm_task_id: swarmTaskId ?? undefined }).catch(denial);
}

/** @type {typeof Api.status} */
function status(agentId) {
  const query = agentId == null ? "" : `?${new URLSearchParams({ agent: agentId })}`;
  return request(`/status${query}`).catch((error) => ({ code: denial(error).code }));
}

/** The gate gave no usable answer. */
class GateError extends Error {
  /** @param {string} cause */
  constructor(cause, code = "store_unavailable") {
    super(cause);
    this.code = code;
  }
}

/** @type {(format: string, ...values: unknown[]) => void} */
let explain = util.debuglog("deadbolt");

/**
 * Anything but a GateError was thrown while writing the request.
 * @param {unknown} error
 * @returns {Api.Deny}
 */
function denial(error) {
  const code = error instanceof GateError ? error.code : "bad_request";
  explain("%s: %s", code, error instanceof Error ? error.message : error);
  return { decision: "deny", code };
}

/**
 * @param {() => [string, object]} compose gives the route and body; it is called before this returns
 * @returns {Promise<Api.Decision>}
 */
async function decide(compose) {
  try {
    const [route, body] = compose();
    let reply = await request(route, body);
    // Inside a run, a request that awaits an operator can be waited for. The run
    // sets the wait, and answers at once if it has none.
    if (reply.request_id && !reply.note && "DEADBOLT_AGENT" in process.env) {
      const query = new URLSearchParams({ await: String(reply.request_id), wait_ms: String(MAX_WAIT_MS) });
      const held = await request(`${route}${route.includes("?") ? "&" : "?"}${query}`, body, MAX_WAIT_MS);
      // A gate that does not wait repeats only the request, without its rule.
      reply = held.request_id === reply.request_id ? { ...reply, ...held } : held;
    }
    if (typeof (reply.code ?? "") !== "string" || reply.decision !== (reply.code ? "deny" : "allow")) {
      throw new GateError("the reply is neither a plain allow nor a denial with a code");
    }
    return /** @type {Api.Decision} */ (reply);
  } catch (error) {
    return denial(error);
  }
}

/** @param {unknown} body */
function requireFunction(body) {
  if (typeof body !== "function") throw new TypeError("body must be a function to call after the allow");
}

/** @type {(name: string, options: object | undefined, known: string) => void} */
function requireKnown(name, options, known) {
  const unknown = Object.keys(options ?? {}).find((key) => !known.split(" ").includes(key));
  if (unknown !== undefined) throw new TypeError(`${name} has no option ${unknown}; it takes ${known}`);
}

/** @param {number | null | undefined} cost */
function dollars(cost) {
  if (cost != null && !(Number.isFinite(cost) && cost >= 0)) throw new TypeError("a cost is a number, 0 or more");
  return cost ?? undefined;
}

// A plain call's arguments. Only rules and approvals depend on them, so what
// cannot be sent is marked as left out, and fails nothing.

const MAX_ARGUMENT_BYTES = 60_000; // leaves room in a request for its other members
const MAX_DIR_BYTES = 2048;

// Ever stricter limits of a value's size, each with the depth from which arrays and objects count too.
const ABRIDGEMENTS = [[45_000, 32], [4096, 32], [256, 32], [4096, 1], [256, 1]];

/** @param {unknown} value */
const sizeOf = (value) => Buffer.byteLength(JSON.stringify(value));

/** @param {object | null | undefined} args */
function argumentMembers(args) {
  if (args == null) return {};
  try {
    const dir = sizeOf(process.cwd()) <= MAX_DIR_BYTES ? process.cwd() : undefined;
    const whole = JSON.parse(JSON.stringify(args, refuseUnsendable));
    if (sizeOf(whole) <= MAX_ARGUMENT_BYTES) return { dir, arguments: whole };
    for (const [size, depth] of ABRIDGEMENTS) {
      const short = abridged(whole, size, depth);
      if (sizeOf(short) <= MAX_ARGUMENT_BYTES) return { dir, arguments: short, arguments_omitted: true };
    }
  } catch (error) {
    explain("the arguments are left out: %s", error);
  }
  return { arguments_omitted: true };
}

/** @type {(key: string, value: unknown) => unknown} */
function refuseUnsendable(key, value) {
  if (util.types.isSet(value)) throw new TypeError(`JSON cannot hold ${key}`);
  return typeof value === "string" ? wellFormed(value) : refuseLoss(wellFormed(key), value);
}

/** @type {(value: unknown, size: number, depth: number) => unknown} */
function abridged(value, size, depth) {
  if (depth === 0 || typeof value !== "object" || value === null) return sizeOf(value) <= size ? value : null;
  if (Array.isArray(value)) return value.map((item) => abridged(item, size, depth - 1));
  return Object.fromEntries(Object.entries(value).map(([key, member]) => [key, abridged(member, size, depth - 1)]));
}

// Envelopes. The gate judges the JSON that it is sent, and the body acts on
// JavaScript values. Only values that JSON carries unchanged are copied, so the
// two cannot differ.

const FIELDS = ["version", "agent_id", "tool", "dest", "arguments", "nonce", "expires_at"];
const MAX_ACTION_BYTES = 32768;
const MAX_DEPTH = 32;
const MAX_VALUES = 4096;

/**
 * Returns a deep copy of a valid envelope, or throws a TypeError.
 * @template {object} Arguments
 * @param {Api.Action<Arguments>} action
 * @returns {Api.Action<Arguments>}
 */
function snapshot(action) {
  const copy = Object.assign(Object.create(null), Object.fromEntries(members("an action", action)));
  if (!("dest" in copy)) copy.dest = null;
  if (Object.keys(copy).length !== FIELDS.length || !FIELDS.every((name) => name in copy)) {
    throw new TypeError(`an action must have exactly the keys ${FIELDS.join(", ")}`);
  }
  if (copy.version !== 1) throw new TypeError("version must be 1");
  for (const name of ["agent_id", "tool", "nonce", ...(copy.dest === null ? [] : ["dest"])]) {
    if (typeof copy[name] !== "string" || !/^[\w.:/-]{1,128}$/.test(copy[name])) {
      throw new TypeError(`${name} must be 1 to 128 characters from A-Z a-z 0-9 _ . : / -`);
    }
  }
  if (!Number.isSafeInteger(copy.expires_at) || copy.expires_at < 1) {
    throw new TypeError("expires_at must be a positive integer of Unix seconds");
  }
  if (typeof copy.arguments !== "object" || copy.arguments === null || Array.isArray(copy.arguments)) {
    throw new TypeError("arguments must be a plain object");
  }
  copy.arguments = copyValue(copy.arguments, 0, { values: 0 });
  if (Buffer.byteLength(JSON.stringify(copy)) > MAX_ACTION_BYTES) {
    throw new TypeError(`an action must fit in ${MAX_ACTION_BYTES} bytes of JSON`);
  }
  return copy;
}

/**
 * @param {unknown} value
 * @param {number} depth
 * @param {{values: number}} seen
 * @returns {Api.Json}
 */
function copyValue(value, depth, seen) {
  if (depth > MAX_DEPTH || ++seen.values > MAX_VALUES) {
    throw new TypeError(`arguments may be ${MAX_DEPTH} deep and hold ${MAX_VALUES} values`);
  }
  if (value === null || typeof value === "boolean") return value;
  if (typeof value === "string") return wellFormed(value);
  if (typeof value === "number") {
    if (Math.abs(value) <= Number.MAX_SAFE_INTEGER && !Object.is(value, -0)) return value;
    throw new TypeError("a number in arguments must be at most 2**53-1 in size, and not -0 or NaN");
  }
  if (Array.isArray(value)) return Array.from(value, (item) => copyValue(item, depth + 1, seen));
  const copy = Object.create(null);
  for (const [key, member] of members("every other value in arguments", value)) {
    copy[wellFormed(key)] = copyValue(member, depth + 1, seen);
  }
  return copy;
}

/** @type {(what: string, value: unknown) => [string, unknown][]} */
function members(what, value) {
  if (typeof value === "object" && value !== null) {
    // Object.prototype is not compared, because each vm context has its own.
    const prototype = Object.getPrototypeOf(value);
    const plain = prototype === null || Object.getPrototypeOf(prototype) === null;
    const entries = plain ? Object.entries(value) : [];
    if (plain && entries.length === Reflect.ownKeys(value).length) return entries;
  }
  throw new TypeError(`${what} must be a plain object with only string keys`);
}

/** @param {string} text */
function wellFormed(text) {
  if (!text.isWellFormed()) throw new TypeError("text in arguments must not hold a lone surrogate");
  return text;
}

// Transport. A request is written once. A failure after the write is never
// retried: the gate may have charged for the first.

const TIMEOUT_MS = 5000; // for a whole request
const MAX_WAIT_MS = 86_400_000; // for an operator
const MAX_REPLY_BYTES = 1 << 20;
const BUSY_MS = 500; // for a socket that refuses
const MAX_IDLE_MS = 60_000; // well short of the sidecar's own limit, so that the two never race

/** @type {Record<number, string | undefined>} */
const REFUSALS = { 401: "unauthorized", 403: "forbidden" };

// Kept connections do not keep the process alive.
const agent = new http.Agent({ keepAlive: true, maxFreeSockets: 32 });
const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
/** @type {WeakMap<object, number>} when each kept connection was last used */
const lastUsed = new WeakMap();

/**
 * POSTs body, or GETs if there is none, and resolves to a 2xx reply's object.
 * @param {string} route
 * @param {object} [body]
 * @param {number} [heldMs] how long the sidecar was asked to wait for an operator
 * @returns {Promise<Record<string, unknown>>}
 */
async function request(route, body, heldMs = 0) {
  const content = body && JSON.stringify(body, refuseLoss);
  const address = process.env.DEADBOLT_SOCK || "~/.deadbolt/deadbolt.sock";
  try {
    const options = { agent, path: route, method: body ? "POST" : "GET", headers: headers(), ...resolve(address) };
    await dropClosedConnections();
    return parse(await outlastBacklog(() => exchange(options, content, TIMEOUT_MS + heldMs)));
  } catch (error) {
    const code = error instanceof GateError ? error.code : undefined;
    throw new GateError(`no usable answer from ${address}: ${/** @type {Error} */ (error).message}`, code);
  }
}

/**
 * Throws for what JSON.stringify would turn into null, {} or nothing: a limit or a destination must not vanish that way.
 * @param {string} key
 * @param {unknown} value
 */
function refuseLoss(key, value) {
  const lost = typeof value === "number" ? !Number.isFinite(value) : ["function", "symbol"].includes(typeof value);
  if (lost || util.types.isMap(value) || util.types.isPromise(value)) throw new TypeError(`JSON cannot hold ${key}`);
  return value;
}

/** @returns {http.OutgoingHttpHeaders} */
function headers() {
  const scoped = process.env.DEADBOLT_ADMISSION_TOKEN;
  // Even an empty one is sent: never fall back to the operator's token.
  const secret = scoped ?? (process.env.DEADBOLT_TOKEN || undefined);
  if (secret === undefined) return {};
  // Node writes a header as Latin-1.
  const value = Buffer.from(secret.trim()).toString("latin1");
  return scoped === undefined ? { "X-Deadbolt-Token": value } : { "X-Deadbolt-Admission": value };
}

/**
 * @param {string} address
 * @returns {http.RequestOptions}
 */
function resolve(address) {
  const tcp = /^(?:http:\/\/)?(127\.0\.0\.1|\[::1\]|::1):0*([1-9]\d*)\/?$/.exec(address);
  if (tcp) return { host: tcp[1] === "127.0.0.1" ? tcp[1] : "::1", port: Number(tcp[2]) };
  if (/:\/\/|^[^/]*:\d+$/.test(address)) {
    throw new Error("DEADBOLT_SOCK must be a socket path, 127.0.0.1:PORT or [::1]:PORT");
  }
  const socketPath = address.startsWith("~/") ? path.join(require("node:os").homedir(), address.slice(2)) : address;
  // Node would cut a long path short, and so reach some other socket.
  if (Buffer.byteLength(socketPath) > (process.platform === "linux" ? 107 : 103)) {
    throw new Error("the socket path is too long");
  }
  // A relative path may name another socket after a chdir.
  return socketPath.startsWith("/") ? { socketPath } : { socketPath: `./${socketPath}`, agent: false };
}

/**
 * Node learns that a kept connection has closed only when the event loop polls,
 * which is certain to happen between two immediates.
 */
async function dropClosedConnections() {
  await new Promise((done) => setImmediate(() => setImmediate(done)));
  for (const sockets of Object.values(agent.freeSockets)) {
    for (const socket of sockets ?? []) {
      const idle = performance.now() - (lastUsed.get(socket) ?? 0);
      if (socket.readableEnded || idle > MAX_IDLE_MS) socket.destroy();
    }
  }
}

/**
 * A Unix socket with a full backlog refuses at once, and on macOS just as a dead one does. Nothing has been sent by then.
 * @param {() => Promise<Buffer>} attempt
 */
async function outlastBacklog(attempt) {
  const busy = process.platform === "darwin" ? "ECONNREFUSED" : "EAGAIN";
  const giveUp = performance.now() + BUSY_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      const { code, syscall } = /** @type {NodeJS.ErrnoException} */ (error);
      if (code !== busy || syscall !== "connect" || performance.now() > giveUp) throw error;
    }
    await new Promise((done) => setTimeout(done, 2));
  }
}

/** @type {(options: http.RequestOptions, content: string | undefined, timeoutMs: number) => Promise<Buffer>} */
function exchange(options, content, timeoutMs) {
  return new Promise((succeed, reject) => {
    const sent = http.request(options, (response) => {
      const status = response.statusCode ?? 0;
      lastUsed.set(response.socket, performance.now());
      response.on("error", fail);
      if (status < 200 || status > 299) {
        const cause = response.headers["x-deadbolt-cause"] ?? "no cause given";
        return fail(new GateError(`status ${status}: ${cause}`, REFUSALS[status]));
      }
      /** @type {Buffer[]} */
      const chunks = [];
      let size = 0;
      response.on("data", (/** @type {Buffer} */ chunk) => {
        chunks.push(chunk);
        size += chunk.length;
        if (size > MAX_REPLY_BYTES) fail(new Error(`the reply is over ${MAX_REPLY_BYTES} bytes`));
      });
      response.on("end", () => {
        clearTimeout(timer);
        succeed(Buffer.concat(chunks));
      });
    });
    const timer = setTimeout(() => fail(new Error("timed out")), timeoutMs);
    /** @param {Error} error */
    function fail(error) {
      clearTimeout(timer);
      reject(error);
      sent.destroy();
    }
    sent.on("error", fail);
    sent.end(content && Buffer.from(content));
  });
}

/**
 * Like JSON.parse, but only for an object with finite numbers and no repeated key.
 * @param {Buffer} bytes
 * @returns {Record<string, unknown>}
 */
function parse(bytes) {
  const text = utf8.decode(bytes);
  if (text === '{"decision":"allow"}') return { decision: "allow" };
  let kept = -1; // the reviver also sees the whole value as a member
  const reply = JSON.parse(text, function (_, value) {
    if (!Array.isArray(this)) kept++;
    if (typeof value === "number" && !Number.isFinite(value)) throw new Error("the reply holds an infinite number");
    return value;
  });
  const written = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[^":]+/g, "").length; // the colons outside strings
  if (written !== kept) throw new Error("the reply repeats a key");
  if (!text.trimStart().startsWith("{")) throw new Error("the reply is not an object");
  return reply;
}

// The deadbolt-client command.

const USAGE = `usage: deadbolt-client ensure --agent ID
       deadbolt-client admit --agent ID --tool TOOL [--dest HOST] [--cost USD]
       deadbolt-client register-child --parent ID --child ID [--swarm-task ID]
       deadbolt-client status [--agent ID]
Asks the sidecar at DEADBOLT_SOCK and prints its answer as JSON. A denial also exits 0.`;

/** @type {Record<string, {needs: string[], takes?: string[], ask(flags: Record<string, string>): Promise<object>}>} */
const COMMANDS = {
  ensure: { needs: ["agent"], ask: (f) => ensure(f.agent) },
  admit: {
    needs: ["agent", "tool"],
    takes: ["dest", "cost"],
    ask: (f) => admit(f.agent, f.tool, f.dest, "cost" in f ? Number(f.cost.trim() || NaN) : null),
  },
  "register-child": {
    needs: ["parent", "child"],
    takes: ["swarm-task"],
    ask: (f) => registerChild(f.parent, f.child, f["swarm-task"]),
  },
  status: { needs: [], takes: ["agent"], ask: (f) => status(f.agent) },
};

/** @param {string[]} argv */
async function main([name = "", ...args]) {
  if (name === "--version") return console.log(`deadbolt-client ${VERSION}`);
  if ([name, ...args].includes("--help")) return console.log(USAGE);
  if (!Object.hasOwn(COMMANDS, name)) throw new Error(`unknown command ${JSON.stringify(name)}`);
  const { needs, takes = [], ask } = COMMANDS[name];
  const option = /** @type {const} */ ({ type: "string" });
  const options = Object.fromEntries([...needs, ...takes].map((flag) => [flag, option]));
  const flags = /** @type {Record<string, string>} */ (util.parseArgs({ args, options }).values);
  const missing = needs.find((flag) => !(flag in flags));
  if (missing) throw new Error(`${name} needs --${missing}`);
  explain = (format, ...values) => console.error(`deadbolt-client: ${format}`, ...values);
  console.log(JSON.stringify(await ask(flags)));
}

module.exports = {
  admit, admitAction, dispatch, dispatchAction, ensure, policy, prepareAction, registerChild, spend, status,
};

if (require.main === module) {
  main(process.argv.slice(2)).catch((error) => {
    console.error(`deadbolt-client: ${error.message}\n${USAGE}`);
    process.exitCode = 1;
  });
}
