import { sql } from "drizzle-orm";
import type { Stuck, StuckList } from "../../../../protocol/wire/monitoring.ts";
import type { Caller } from "../../caller.ts";
import { regionOfStore } from "../../configuration/configuration.ts";
import type { Context } from "../../context.ts";
import { arrayOf, isoOf, rows } from "../../database.ts";
import { overviewsOf, pageOfEndpoints } from "../../endpoints/overview.ts";
import { volumesOf } from "../../volumes/lookup.ts";
import { describeRemoved, removedStores } from "../../volumes/removed-stores.ts";
import { flushTally } from "../flush.ts";
import { badCopies } from "./copies.ts";
import { stuckJobs } from "./jobs.ts";
import { endingKeys } from "./keys.ts";

/** Of each kind. One cause can hold up a million things. */
const MOST_LISTED = 50;
/** The rollouts in progress that are looked at. */
const MOST_ROLLOUTS = 100;

/** A store's address is the operator's business, and a bucket's may hold a secret. */
function withoutUrls(text: string): string {
  return text.replace(/\b[a-z][a-z0-9+.-]{0,20}:\/\/[^\s"']*[^\s"'.,:;)]/gi, "(an address)");
}

async function unreachableStores({ db, configuration }: Context, accountId: string): Promise<Stuck[]> {
  const found = await rows<{ name: string; problem: string; since: string | null }>(
    db,
    sql`
      select name, problem, ${isoOf(sql`seen_at`)} as since from stores s
      where problem is not null and name = any(${arrayOf(configuration.stores.keys(), "text")})
        and exists (select from volumes where account_id = ${accountId} and store = s.name and deleted_at is null)
      order by name`,
  );
  return found.map(({ name, problem, since }) => {
    const region = regionOfStore(configuration, name);
    const meanwhile = region
      ? `Workers in ${region} read from their next source meanwhile, and fills there wait.`
      : "Workers can read only what network volumes hold meanwhile, and publishes to it fail.";
    const hint = `${meanwhile} The operator's \`warmstart doctor\` says what to fix.`;
    return { kind: "store", message: problem, hint, since: since ?? undefined, region };
  });
}

/** The operator is told of every store that has left the configuration, and an account of those that it uses. */
async function removedInUse({ db }: Context, { accountId, role }: Caller, removed: string[]): Promise<Stuck[]> {
  if (removed.length === 0) return [];
  const used = (await volumesOf(db, accountId)).map(({ store }) => store);
  return removed
    .filter((store) => role === "operator" || used.includes(store))
    .map((store) => ({ kind: "store", ...describeRemoved(store) }));
}

async function heldRollouts(ctx: Context, accountId: string): Promise<{ items: Stuck[]; isCut: boolean }> {
  const isRollingOut = sql`id = any(array(
    select (subject->>'endpointId')::uuid from jobs where account_id = ${accountId} and kind = 'rollout'))`;
  const page = await pageOfEndpoints(ctx.db, accountId, { limit: MOST_ROLLOUTS }, isRollingOut);
  const items = (await overviewsOf(ctx, ctx.db, page.items)).flatMap(({ name, live, next, regions }) =>
    regions.flatMap(({ region, volume, ...warmths }): Stuck[] => {
      const [release, { problem, waiting, neededBytes }] =
        next && warmths.next && !warmths.next.warm ? [next, warmths.next] : [live, warmths.live];
      if (!problem && !waiting) return [];
      const state = problem ? `cannot be warmed in ${region}. ${problem}` : `waits its turn in ${region}. ${waiting}`;
      const meanwhile = release === next ? `${live.id} keeps serving.` : "Workers read from further away meanwhile.";
      const resize = `warmstart volume resize ${volume} SIZE`;
      const cure = neededBytes
        ? `Grow the volume: ${resize}`
        : problem
          ? "It goes on by itself once that is mended. Or deploy without this region."
          : `It goes on by itself. To run the rollouts together, grow the volume: ${resize}`;
      const message = `${release.id} of "${name}" ${state}`;
      const since = release === next ? release.createdAt : undefined;
      return [{ kind: "rollout", message, hint: `${meanwhile} ${cure}`, since, endpoint: name, region, volume }];
    }),
  );
  return { items, isCut: page.cursor !== undefined };
}

/** What is not getting done for an account, or is lost to it. Causes come before what they may hold up. */
export async function listStuck(ctx: Context, caller: Caller): Promise<StuckList> {
  const { accountId } = caller;
  await flushTally(ctx);
  const removed = await removedStores(ctx.db, ctx.configuration);
  const rollouts = await heldRollouts(ctx, accountId);
  const kinds = [
    [...(await removedInUse(ctx, caller, removed)), ...(await unreachableStores(ctx, accountId))],
    rollouts.items,
    await badCopies(ctx, accountId, MOST_LISTED + 1),
    await stuckJobs(ctx, caller, removed),
    await endingKeys(ctx.db, accountId, MOST_LISTED + 1),
  ];
  return {
    items: kinds
      .flatMap((items) => items.slice(0, MOST_LISTED))
      .map((item) => ({ ...item, message: withoutUrls(item.message) })),
    more: rollouts.isCut || kinds.some((items) => items.length > MOST_LISTED),
  };
}
