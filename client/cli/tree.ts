// Ways to walk the tree of commands, which the help, the completion and the reference share.
import type { Command } from "commander";

/** The command and those above it, from the program down. */
export function lineageOf(command: Command): Command[] {
  return command.parent ? [...lineageOf(command.parent), command] : [command];
}

/** As it is typed, such as `warmstart model tag`. */
export function fullNameOf(command: Command): string {
  return lineageOf(command)
    .map((each) => each.name())
    .join(" ");
}

/** The commands at or under this one that do something themselves. */
export function leavesOf(command: Command): Command[] {
  return command.commands.length > 0 ? command.commands.flatMap(leavesOf) : [command];
}
