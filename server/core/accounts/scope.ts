// A scope narrows what a write key may change. It reads all of its account, as a read key does.

import { WarmstartError } from "../../../protocol/errors.ts";
import { nameMatcher } from "../../../protocol/globs.ts";
import { describeScope } from "../../../protocol/keys.ts";
import type { Scope, ScopeRequest } from "../../../protocol/wire/accounts.ts";
import type { Caller } from "../caller.ts";
import type { Database } from "../database.ts";
import { endpointsMounting } from "./endpoints.ts";

/** Naming only models allows all their tags, and naming only tags allows them on any model. Nothing else is implied. */
export function scopeFrom({ models, tags, endpoints = [] }: ScopeRequest): Scope {
  const rest = models || tags ? ["*"] : [];
  return { models: models ?? rest, tags: tags ?? rest, endpoints };
}

export function outOfScope({ name, scope }: Caller, action: string): WarmstartError {
  const hint = scope && `Its scope is ${describeScope(scope)}.`;
  return new WarmstartError("forbidden", `The key "${name}" may not ${action}.`, hint);
}

function has({ scope }: Caller, list: keyof Scope, name: string): boolean {
  return !scope || nameMatcher(scope[list])(name);
}

/** The first of a model's tags that is not the caller's to change. */
export function foreignTag(caller: Caller, tags: string[]): string | undefined {
  return tags.find((tag) => !has(caller, "tags", tag));
}

export function requireTagInScope(caller: Caller, model: string, tag: string): void {
  if (!has(caller, "models", model) || !has(caller, "tags", tag)) throw outOfScope(caller, `change ${model}:${tag}`);
}

/** To move a tag is to deploy to the endpoints that follow it, so they have to be in the scope too. */
export async function requireMovable(db: Database, caller: Caller, model: string, tag: string): Promise<void> {
  if (!caller.scope) return;
  requireTagInScope(caller, model, tag);
  const followers = await endpointsMounting(db, caller.accountId, { model, tag });
  const foreign = followers.find(({ name }) => !has(caller, "endpoints", name));
  if (foreign) throw outOfScope(caller, `move ${model}:${tag}, because the endpoint "${foreign.name}" follows it`);
}

/** A version belongs to no one tag: it may have had `prod` yesterday. So changing one takes all of its model's tags. */
export function requireWholeModel(caller: Caller, model: string, action: string): void {
  const hasAllTags = caller.scope?.tags.some((glob) => /^\*+$/.test(glob)) ?? true;
  if (!hasAllTags || !has(caller, "models", model))
    throw outOfScope(caller, `${action} of "${model}", which takes all of that model's tags`);
}

export function requireEndpointInScope(caller: Caller, name: string): void {
  if (!has(caller, "endpoints", name)) throw outOfScope(caller, `change the endpoint "${name}"`);
}

/** For what the whole account shares. */
export function requireNoScope(caller: Caller, action: string): void {
  if (caller.scope) throw outOfScope(caller, action);
}
