// The command that does the same as an action, ready to be pasted into a shell.
import { quoted } from "../protocol/shell.ts";

/** What is false or undefined is left out. */
export type Words = string | false | undefined | Words[];

function listed(words: Words): string[] {
  if (Array.isArray(words)) return words.flatMap(listed);
  return typeof words === "string" ? [words] : [];
}

export function command(name: string, ...words: Words[]): string {
  return ["warmstart", name, ...listed(words).map(quoted)].join(" ");
}

/** Once for each value. */
export function flag(name: string, values: Words): Words {
  return listed(values).map((value) => [`--${name}`, value]);
}

export function toggle(name: string, isOn: boolean | undefined): Words {
  return isOn !== undefined && `--${isOn ? "" : "no-"}${name}`;
}
