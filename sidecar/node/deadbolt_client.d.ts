/**
 * Ask a deadbolt gate before doing something. Start with {@link dispatch}.
 *
 * DEADBOLT_SOCK, DEADBOLT_ADMISSION_TOKEN and DEADBOLT_TOKEN are read on every
 * call. Trouble in reaching the gate never rejects: it is a denial, and
 * NODE_DEBUG=deadbolt shows its cause.
 */

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export type Allow = { decision: "allow" };
export type Deny = { decision: "deny"; code: string; request_id?: string; note?: string; rule?: string };
export type Decision = Allow | Deny;

export type Outcome<Result> =
  | { executed: true; decision: Allow; result: Result }
  | { executed: false; decision: Deny };

/** One exact call, as an operator approves it. */
export interface Action<Arguments extends object = Record<string, Json>> {
  version: 1;
  agent_id: string;
  tool: string;
  dest: string | null;
  arguments: Arguments;
  nonce: string;
  /** Unix seconds. */
  expires_at: number;
}

/** A field that is left out, or null, stays as it was. */
export interface Policy {
  tools?: readonly string[] | null;
  dest?: readonly string[] | null;
  offline_tools?: readonly string[] | null;
  irreversible?: readonly string[] | null;
  deny?: readonly string[] | null;
  ask?: readonly string[] | null;
  command_check?: "hook" | null;
  spend_cap?: number | null;
  max_calls?: number | null;
  /** From tool to dollars. */
  prices?: Readonly<Record<string, number>> | null;
  record?: boolean | null;
}

export interface Run {
  agent_id: string;
  state: "active" | "paused" | "killed" | "expired" | "deadline_exceeded";
  expires_at: number;
  clips: string[];
  parent_id: string | null;
  hard_deadline_at: number | null;
  supervision_root: string | null;
  swarm_task_id: string | null;
}

/** On failure a reply has a code, and may lack every other field. */
export type Reply<Fields> = Partial<Fields> & { code?: string; decision?: "deny" };

/**
 * Asks whether the run may call the tool now. An allow charges the cost. In a
 * run that has an approval wait, this waits for the operator. args are what
 * rules are matched against, and what an operator is shown.
 */
export function admit(
  agentId: string,
  tool: string,
  dest?: string | null,
  costUsd?: number | null,
  args?: object | null,
): Promise<Decision>;

/** Calls body once, and only on a fresh allow. What body throws is passed on. */
export function dispatch<Result>(
  agentId: string,
  tool: string,
  body: () => Result,
  dest?: string | null,
  costUsd?: number | null,
  args?: object | null,
): Promise<Outcome<Awaited<Result>>>;

/**
 * Describes one exact call for an operator to approve. Nothing is sent.
 * @throws {TypeError} for what an envelope cannot hold.
 */
export function prepareAction<Arguments extends object>(
  agentId: string,
  tool: string,
  args: Arguments,
  dest?: string | null,
  ttlSecs?: number,
): Action<Arguments>;

/** Asks to use the operator's approval of exactly this action. */
export function admitAction(action: Action<object>, costUsd?: number | null): Promise<Decision>;

/** Like {@link dispatch}. body gets a private copy of the admitted arguments, whose objects have no prototype. */
export function dispatchAction<Arguments extends object, Result>(
  action: Action<Arguments>,
  body: (args: Arguments) => Result,
  costUsd?: number | null,
): Promise<Outcome<Awaited<Result>>>;

/**
 * Creates the run unless it exists. Test the reply with `ok === true`. With `activityRenewal`, the run's own calls
 * renew its lease. Any other option is a TypeError.
 */
export function ensure(agentId: string, options?: { activityRenewal?: boolean }): Promise<Reply<{ ok: boolean }>>;

/** Replaces the given parts of the run's policy. An unknown field is a TypeError. */
export function policy(agentId: string, fields?: Policy): Promise<Reply<{ ok: boolean }>>;

/** Reports money that the run has already spent. */
export function spend(agentId: string, usd: number): Promise<Reply<{ ok: boolean; spend_usd: number }>>;

/** Creates a run under parent. Test the reply with `live === true`. */
export function registerChild(
  parent: string,
  child: string,
  swarmTaskId?: string | null,
): Promise<Reply<{ live: boolean }>>;

/** Shows one run, or all. */
export function status(agentId?: string | null): Promise<Reply<{ agents: Run[] }>>;
