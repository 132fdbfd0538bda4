// What is particular to Node. The cases that all clients share are in acceptance/.
// DEADBOLT_SOCK and DEADBOLT_TOKEN must lead to a sidecar, and deadbolt be on PATH.
const assert = require("node:assert/strict");
const { execFileSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { test } = require("node:test");
const vm = require("node:vm");

const client = require("../deadbolt_client.js");

const denial = (code) => ({ decision: "deny", code });
const deadbolt = (...args) => execFileSync("deadbolt", args, { encoding: "utf8" });

async function newRun(id, policy) {
  assert.deepEqual(await client.ensure(id), { ok: true });
  assert.deepEqual(await client.policy(id, policy), { ok: true });
  return id;
}

test("import gives what require does", async () => {
  const { default: whole, ...named } = await import("../deadbolt_client.js");
  assert.equal(whole, client);
  for (const name of Object.keys(client)) assert.equal(named[name], client[name]);
});

test("operator calls", async () => {
  const run = await newRun("operated", { tools: ["read"], spend_cap: 2, dest: null });
  assert.deepEqual(await client.registerChild(run, "team/a:1", "task"), { live: true });
  const [child] = (await client.status("team/a:1")).agents;
  assert.deepEqual([child.parent_id, child.swarm_task_id], [run, "task"]);
  assert.deepEqual(await client.spend(run, 2), { ok: true, spend_usd: 2, code: "spend_cap" });
  assert.notEqual((await client.policy(run, { spend_cap: NaN })).ok, true);
});

test("a limit or a destination that JSON would lose is refused", async () => {
  const run = await newRun("lossy");
  const prices = new Map([["t", 1]]);
  for (const fields of [{ spend_cap: NaN }, { max_calls: Infinity }, { prices }, { tools: () => [] }, prices]) {
    assert.deepEqual(await client.policy(run, fields), denial("bad_request"));
  }
  for (const dest of [NaN, () => "a.test"]) assert.deepEqual(await client.admit(run, "t", dest), denial("bad_request"));
});

test("ensure takes activityRenewal", async () => {
  for (const activityRenewal of [true, false]) {
    const run = `renewal-${activityRenewal}`;
    assert.deepEqual(await client.ensure(run, { activityRenewal }), { ok: true });
    assert.equal((await client.status(run)).agents[0].supervision_root, activityRenewal ? null : run);
  }
});

test("unknown options are errors", async () => {
  for (const options of [{ activity_renewal: true }, true]) await assert.rejects(client.ensure("x", options), TypeError);
  await assert.rejects(client.policy("x", { spendCap: 1 }), /no option spendCap;/);
});

test("a denial inside a run names its rule", async (t) => {
  process.env.DEADBOLT_AGENT = await newRun("asking", { ask: ["send"] });
  t.after(() => delete process.env.DEADBOLT_AGENT);
  assert.equal((await client.admit("asking", "send", null, null, {})).rule, "send");
});

test("rules see the arguments", async () => {
  const run = await newRun("ruled", { deny: [`write(path=${process.cwd()}/.env)`] });
  for (const text of ["", "é".repeat(100_000), Array(100_000).fill("x")]) {
    assert.deepEqual(await client.admit(run, "write", null, null, { text, path: "a" }), { decision: "allow" });
    const outcome = await client.dispatch(run, "write", assert.fail, null, null, { text, path: ".env" });
    assert.match(outcome.decision.note, / forbids /);
  }
  assert.match((await client.admit(run, "write", null, null, { path: new Set([".env"]) })).note, /may forbid/);
  assert.deepEqual(await client.admit(run, "read", null, null, { n: 1n }), { decision: "allow" });
});

test("a body may be async, and what it throws is passed on", async () => {
  const run = await newRun("bodies");
  const outcome = await client.dispatch(run, "t", async () => 7);
  assert.deepEqual(outcome, { executed: true, decision: { decision: "allow" }, result: 7 });
  await assert.rejects(client.dispatch(run, "t", () => assert.fail("the body's own")), /the body's own/);
  await assert.rejects(client.dispatch(run, "t", Promise.resolve()), TypeError);
});

test("a cost must be an amount", async () => {
  const run = await newRun("costs");
  for (const cost of [-1, NaN, Infinity, "1", 1n, { costUsd: 1 }]) {
    assert.deepEqual(await client.admit(run, "t", null, cost), denial("bad_request"));
  }
});

test("concurrent calls get their own answers", async () => {
  const run = await newRun("concurrent", { tools: ["read"] });
  const tools = Array.from({ length: 100 }, (_, i) => (i % 2 ? "read" : "write"));
  for (let round = 0; round < 2; round++) {
    const decisions = await Promise.all(tools.map((tool) => client.admit(run, tool)));
    assert.deepEqual(decisions.map((d) => (d.code === "purpose_exceeded" ? "write" : d.code ?? "read")), tools);
  }
});

test("the body gets what was admitted", async () => {
  const args = JSON.parse('{"to":["é"],"__proto__":{"admin":true}}');
  const action = client.prepareAction(await newRun("exact"), "send", args);
  fs.writeFileSync("action.json", JSON.stringify(action));
  const fingerprint = deadbolt("action", "inspect", "--file", "action.json").split(/[=\n]/)[1];
  deadbolt("action", "approve", "--file", "action.json", "--fingerprint", fingerprint);

  const pending = client.dispatchAction(action, (admitted) => admitted);
  action.arguments.to.push("someone else");
  const { result } = await pending;
  assert.equal(JSON.stringify(result), JSON.stringify(args));
  assert.equal(Object.getPrototypeOf(result), null);
  assert.equal((await client.admitAction({ ...action, arguments: args })).code, "needs_human");
});

test("values that JSON would change are refused", async () => {
  const cycle = [];
  cycle.push(cycle);
  const hidden = Object.defineProperty({}, "a", { value: 1 });
  const values = [undefined, NaN, 1n, () => {}, new Date(), new Map(), new Array(1), { [Symbol()]: 1 }, hidden, cycle];
  for (const value of values) {
    assert.throws(() => client.prepareAction("a", "t", { value }), TypeError);
    const action = { ...client.prepareAction("a", "t", {}), arguments: { value } };
    assert.deepEqual((await client.dispatchAction(action, assert.fail)).decision, denial("bad_request"));
  }
  for (const ttl of [0, 86401, 1.5, "1"]) assert.throws(() => client.prepareAction("a", "t", {}, null, ttl), TypeError);
  assert.equal(client.prepareAction("a", "t", vm.runInNewContext("({a: [{b: 1}]})")).arguments.a[0].b, 1);
});

test("the command", () => {
  const run = (...args) => spawnSync(process.execPath, [require.resolve(".."), ...args], { encoding: "utf8" });
  assert.equal(run("ensure", "--agent", "cli").stdout, '{"ok":true}\n');
  assert.equal(run("register-child", "--parent", "cli", "--child", "cli-child").stdout, '{"live":true}\n');
  assert.equal(JSON.parse(run("status", "--agent", "cli-child").stdout).agents[0].parent_id, "cli");
  const denied = run("admit", "--agent", "nobody", "--tool", "t", "--cost", "0.5");
  assert.deepEqual([denied.status, JSON.parse(denied.stdout)], [0, denial("no_lease")]);
  for (const args of [[], ["constructor"], ["admit", "--agent", "cli"], ["status", "--bogus"]]) {
    assert.equal(run(...args).status, 1);
  }
});

test("a full backlog is outlasted as macOS reports it", async (t) => {
  const run = await newRun("busy");
  const { platform } = process;
  Object.defineProperty(process, "platform", { value: "darwin" });
  t.after(() => Object.defineProperty(process, "platform", { value: platform }));
  const request = t.mock.method(require("node:http"), "request");
  request.mock.mockImplementationOnce(() => {
    throw Object.assign(new Error("refused"), { code: "ECONNREFUSED", syscall: "connect" });
  });
  assert.deepEqual(await client.admit(run, "t"), { decision: "allow" });
  assert.equal(request.mock.callCount(), 2);
});
