import type { Command } from "commander";
import { modelRef, withAccount } from "../flags.ts";
import { invocationOf } from "../invocation.ts";

const COMMANDS = [
  {
    verb: "protect",
    isProtected: true,
    does: "refuse to delete a model or its versions, even by a retention rule",
  },
  { verb: "unprotect", isProtected: false, does: "allow deletions again; for the operator" },
] as const;

export function addModelProtectionCommands(model: Command): void {
  for (const { verb, isProtected, does } of COMMANDS) {
    const command = model.command(verb).description(does).argument("<model>", "the model's name", modelRef);
    withAccount(command).action(async (name: string, { account }: { account?: string }) => {
      const { client, print } = invocationOf(command);
      print(await client[verb](name, { account }), [
        isProtected ? `${name} is protected. Only the operator can undo that.` : `${name} is not protected.`,
      ]);
    });
  }
}
