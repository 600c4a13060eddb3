// Keys are made and revoked. A process remembers a key for some seconds, so they are tried only at rest.

import { codeOf } from "../../protocol/errors.ts";
import type { Actor, Operation } from "./actor.ts";
import { acknowledging, type KeyEntry, Register } from "./ledger.ts";

export const createKey: Operation = async ({ own, dice, client }) => {
  const name = `key-${dice.unique()}`;
  const { id, key } = await client.createKey({ name, role: "read" });
  own.keys.push({ id, key, state: new Register<"works" | "is refused">(`The key ${name}`, "works") });
};

export const revokeKey: Operation = async ({ own, dice, client }) => {
  const working = own.keys.filter(({ state }) => !state.possible().includes("is refused"));
  if (working.length < 2) return "refused";
  const { id, state } = dice.pick(working);
  await acknowledging([state.write("is refused")], () => client.revokeKey(id));
  return undefined;
};

export async function checkKey(actor: Actor, { key, state }: KeyEntry): Promise<void> {
  const check = state.readValue();
  try {
    await actor.clientWith(key).whoami();
  } catch (error) {
    if (codeOf(error) !== "unauthorized") throw error;
    return check("is refused");
  }
  check("works");
}
