// Drives a server with an official TypeScript client.
//
//   node client.cjs SDK SCENARIO COMMAND...
//
// SDK is "legacy" for version 1, "auto" for version 2 when it negotiates, and
// "modern" for version 2 held to the protocol of 2026-07-28.
const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const { promisify } = require('node:util');

const [sdk, scenario, command, ...args] = process.argv.slice(2);
const deadbolt = (...args) => promisify(execFile)('deadbolt', args);
const verdict = (result) => result._meta?.['io.github.seanebones-lang/deadbolt'];
const textOf = (result) => result.content.map((part) => part.text).join('\n');

async function connect() {
  const legacy = sdk === 'legacy';
  const { Client } = require(legacy ? '@modelcontextprotocol/sdk/client/index.js' : '@modelcontextprotocol/client');
  const { StdioClientTransport } = require(legacy ? '@modelcontextprotocol/sdk/client/stdio.js' : '@modelcontextprotocol/client/stdio');
  const client = new Client({ name: 'interop', version: '1.0.0' }, {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: sdk === 'modern' ? { pin: '2026-07-28' } : 'auto' },
  });
  const elicit = legacy ? require('@modelcontextprotocol/sdk/types.js').ElicitRequestSchema : 'elicitation/create';
  client.setRequestHandler(elicit, () => ({ action: 'accept', content: { name: 'from the client' } }));
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const call = (name, input = {}, options = {}) => {
    const params = { name, arguments: input };
    return legacy ? client.callTool(params, undefined, options) : client.callTool(params, options);
  };
  return { client, call };
}

function assertDenied(result, code) {
  assert.equal(result.isError, true);
  assert.equal(verdict(result).code, code);
}

const scenarios = {
  async everything({ client, call }) {
    const listed = (await client.listTools()).tools.map((tool) => tool.name);
    assert.ok(listed.includes('echo') && !listed.includes('get-env'));
    assert.equal(textOf(await call('echo', { message: 'hé\n"' })), 'Echo: hé\n"');
    assertDenied(await call('get-env'), 'purpose_exceeded');
    assert.match(textOf(await call('trigger-elicitation-request')), /from the client/);

    // The operation reports every 100 ms for a minute, unless it is ended.
    const slow = (onprogress, signal) => call('trigger-long-running-operation', { duration: 60, steps: 600 }, { onprogress, signal });
    const abort = new AbortController();
    await assert.rejects(slow(({ progress }) => progress >= 2 && abort.abort('enough'), abort.signal), /enough/);
    assert.equal(textOf(await call('echo', { message: 'again' })), 'Echo: again');

    let kill;
    const interrupted = await slow(() => (kill ??= deadbolt('kill', 'job')));
    await kill;
    assert.deepEqual(verdict(interrupted), { code: 'killed', retry: 'never', outcome: 'unknown' });
    assertDenied(await call('echo', { message: 'late' }), 'killed');
  },

  async filesystem({ client, call }) {
    await client.listTools(); // from here on, the client checks results against their schemas
    const path = `${process.cwd()}/note.txt`;
    const write = () => call('write_file', { path, content: 'approved' });
    const denial = await write();
    assertDenied(denial, 'needs_human');
    assert.ok(!fs.existsSync(path));

    await deadbolt('approve', '--request', verdict(denial).request_id);
    assertDenied(await call('write_file', { path, content: 'changed' }), 'needs_human');
    assert.ok(!(await write()).isError);
    assertDenied(await write(), 'needs_human');

    assertDenied(await call('move_file', { source: path, destination: `${path}.moved` }), 'purpose_exceeded');
    assert.equal(textOf(await call('read_text_file', { path })), 'approved');
  },

  async dead({ client, call }) {
    assert.deepEqual((await client.listTools()).tools, []);
    assertDenied(await call('echo'), 'killed');
  },

  async setup({ client, call }) {
    assert.equal((await client.listTools()).tools.length, 2);
    const guide = await call('deadbolt_get_integration_guide', { route: 'stdio_client' });
    assert.equal(JSON.parse(guide.structuredContent.operator_config_example).version, 2);
    assert.equal((await call('deadbolt_check_bundle')).structuredContent.checksum_matches, true);
  },
};

connect().then(async (session) => {
  await scenarios[scenario](session);
  await session.client.close();
  console.log('passed');
});
