// Linux only: it reads /proc.

import { readdirSync, readFileSync } from "node:fs";

const MS_PER_TICK = 10;

function statOf(pid: string): { parent: string; ticks: number } | undefined {
  try {
    const text = readFileSync(`/proc/${pid}/stat`, "utf8");
    // The second field is the program's name, which may hold anything.
    const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
    // User and system time, and the same of the children that have ended.
    return { parent: fields[1] ?? "", ticks: fields.slice(11, 15).reduce((all, ticks) => all + Number(ticks), 0) };
  } catch {
    // It has just ended.
    return undefined;
  }
}

/** The processor time that a process and its children have used so far. */
export function processorMs(pid: number): number {
  let ticks = 0;
  for (const each of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    const stat = statOf(each);
    if (stat && [each, stat.parent].includes(String(pid))) ticks += stat.ticks;
  }
  return ticks * MS_PER_TICK;
}
