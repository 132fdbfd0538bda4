// @ts-check
// Claude Code lets any mod overrule a hook's denial. This one holds ours until the tool would run.

/** @typedef {{ deny?: string }} Answer */
/** @typedef {{ tool_use_id: string }} Call */
/** @typedef {(api: unknown, call: Call, next: (call: Call) => Promise<Answer>) => Promise<Answer>} Handler */

/** @param {(event: string, handler: Handler) => void} on */
export function register(on) {
  /** @type {Map<string, string>} */
  const denied = new Map();
  on("classic.PreToolUse", async ($, call, next) => {
    const answer = await next(call);
    denied.delete(call.tool_use_id);
    if (answer?.deny?.includes("DeadBolt denied")) {
      denied.set(call.tool_use_id, answer.deny);
    }
    return answer;
  });
  on("tool.run", async ($, call, next) => {
    const deny = denied.get(call.tool_use_id);
    return deny ? { deny } : next(call);
  });
}
