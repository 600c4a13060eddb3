import { ignoring } from "../../protocol/errors.ts";
import { sleep } from "../../protocol/waiting.ts";
import { until } from "../support/processes.ts";
import { query, withConnection } from "../support/servers.ts";
import type { Cluster } from "./cluster.ts";
import type { Dice } from "./dice.ts";

/** In the order in which they are started again, since Warmstart does not start without Postgres. */
export const VICTIMS = [
  "postgres",
  "postgres-backend",
  "regional-store",
  "api-1",
  "api-2",
  "runner-1",
  "runner-2",
] as const;
export type Victim = (typeof VICTIMS)[number];

const LONGEST_ABSENCE_MS = 800;

/** Who dies, in rounds of one or two at once. Every victim has its turn before any has another. */
export function planKills(dice: Dice, count: number): Victim[][] {
  const rounds: Victim[][] = [];
  let turns: Victim[] = [];
  for (let left = count; left > 0; left -= rounds.at(-1)?.length ?? 0) {
    if (turns.length === 0) turns = dice.shuffled(VICTIMS);
    const isPair = left > 1 && dice.oneIn(4) && !turns.slice(0, 2).every((name) => name.startsWith("postgres"));
    rounds.push(turns.splice(0, isPair ? 2 : 1));
  }
  return rounds;
}

/** Sends SIGKILL to the victims, and returns once they are back. */
export async function killAndRestart(cluster: Cluster, dice: Dice, victims: Victim[]): Promise<void> {
  await Promise.all(victims.map((victim) => kill(cluster, victim)));
  await sleep(dice.between(0, LONGEST_ABSENCE_MS));
  for (const victim of VICTIMS.filter((each) => victims.includes(each))) {
    if (victim !== "postgres-backend") await cluster.member(victim).start();
  }
}

function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    ignoring("ESRCH")(error);
  }
}

/** Postgres then takes connections and bytes, and answers nothing. Gives the function that lets it go on. */
export function freezePostgres(cluster: Cluster): Promise<() => void> {
  const postmaster = cluster.member("postgres").pid;
  return withConnection(cluster.databaseUrl, async (sql) => {
    await sql`select`;
    // First, so that it starts no backend that the list would lack.
    signal(postmaster, "SIGSTOP");
    const others = await sql`select pid from pg_stat_activity where pid <> pg_backend_pid()`;
    const pids = [postmaster, ...others.map(({ pid }) => Number(pid))];
    const signalAll = (name: NodeJS.Signals): void => {
      for (const pid of pids) signal(pid, name);
    };
    signalAll("SIGSTOP");
    return () => signalAll("SIGCONT");
  });
}

async function kill(cluster: Cluster, victim: Victim): Promise<unknown> {
  if (!victim.startsWith("postgres")) return cluster.member(victim).end("SIGKILL");
  // Those in a transaction come first.
  const listing = `select pid, backend_type from pg_stat_activity where pid <> pg_backend_pid()
    order by backend_type <> 'client backend', backend_xid is null, xact_start`;
  const children = await query(cluster.databaseUrl, listing);
  const ended = victim === "postgres" && cluster.member(victim).end("SIGKILL");
  for (const { pid } of ended ? children : children.slice(0, 1)) signal(Number(pid), "SIGKILL");
  // The postmaster answers a backend's death by ending all the others, and recovering from its log.
  const isNew = ({ pid }: Record<string, unknown>): boolean => children.every((old) => old.pid !== pid);
  return ended || until("Postgres has recovered", async () => (await query(cluster.databaseUrl, listing)).every(isNew));
}
