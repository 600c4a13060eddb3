import { randomBytes } from "node:crypto";
import { and, eq, isNull } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { settings } from "../../../schema/accounts.ts";
import { copies } from "../../../schema/blobs.ts";
import { stores } from "../../../schema/volumes.ts";
import type { Context } from "../context.ts";
import { only, type Transaction, transact } from "../database.ts";
import { enqueue, newJob } from "../jobs/queue.ts";
import { INSTALLATION_ID } from "../records/outbox.ts";
import { addAccount, DEFAULT_ACCOUNT, requireAccountId } from "./accounts.ts";
import { FINGERPRINT, fingerprintOf, secretsOf } from "./sealing.ts";

const LEAST_LENGTH = {
  WARMSTART_ADMIN_KEY: 24,
  WARMSTART_METRICS_KEY: 24,
  WARMSTART_SECRET: 32,
  WARMSTART_OLD_SECRET: 32,
};

export type SecretName = keyof typeof LEAST_LENGTH;

export function checkSecret(name: SecretName, value: string | undefined): string {
  const secret = value?.trim() ?? "";
  if (secret.length >= LEAST_LENGTH[name]) return secret;
  const message = `${name} must be ${LEAST_LENGTH[name]} characters or more.`;
  throw new WarmstartError("bad_configuration", message, "Make one with: openssl rand -hex 32");
}

/** The secrets that a process can do without. */
export function optionalSecrets(env: Partial<Record<SecretName, string>>): Pick<Context, "oldSecret" | "metricsKey"> {
  const read = (name: SecretName): string | undefined => (env[name]?.trim() ? checkSecret(name, env[name]) : undefined);
  return { oldSecret: read("WARMSTART_OLD_SECRET"), metricsKey: read("WARMSTART_METRICS_KEY") };
}

/** Gives the value that a setting has: the first that any process gave it. */
async function setOnce(tx: Transaction, name: string, value: string): Promise<string> {
  await tx.insert(settings).values({ name, value }).onConflictDoNothing();
  return only(await tx.select().from(settings).where(eq(settings.name, name))).value;
}

/** A new folder in the place of the bucket that holds the models would look like a store that had lost them all. */
async function checkIsNotNewFolder(tx: Transaction, { configuration }: Context): Promise<void> {
  const name = configuration.globalStore;
  if (configuration.stores.get(name)?.type !== "directory") return;
  const wasNeverAFolder = (await tx.$count(stores, and(eq(stores.name, name), isNull(stores.marker)))) > 0;
  if (!wasNeverAFolder || (await tx.$count(copies, and(eq(copies.storeName, name), eq(copies.state, "ready")))) === 0)
    return;
  throw new WarmstartError(
    "bad_configuration",
    `This database keeps its models in a bucket, but the store "${name}" is a folder here.`,
    "Give the --config that the service has.",
  );
}

/** Makes sure that the database and this process belong together, and adds the rows that a new one needs. */
export async function joinInstallation(ctx: Context): Promise<void> {
  const { globalStore } = ctx.configuration;
  await transact(ctx, async (tx) => {
    const fingerprint = await setOnce(tx, FINGERPRINT, fingerprintOf(ctx.secret));
    if (!secretsOf(ctx).map(fingerprintOf).includes(fingerprint)) {
      throw new WarmstartError(
        "bad_configuration",
        "WARMSTART_SECRET is not the one that this database was set up with.",
        "Give every process the same WARMSTART_SECRET. The first one to start keeps it in secret.key under its --data. To change it, keep the one so far as WARMSTART_OLD_SECRET; if that is lost, run `warmstart recover --lost-secret`.",
      );
    }
    const known = await setOnce(tx, "global_store", globalStore);
    if (known !== globalStore) {
      throw new WarmstartError(
        "bad_configuration",
        `The global store is "${globalStore}" in the configuration, but this database keeps its models in "${known}".`,
        `Call its table [stores.${known}], or use another database or --data folder.`,
      );
    }
    await checkIsNotNewFolder(tx, ctx);
    await setOnce(tx, INSTALLATION_ID, randomBytes(6).toString("hex"));
    const names = [...ctx.configuration.stores.keys()].sort();
    await tx
      .insert(stores)
      .values(names.map((name) => ({ name })))
      .onConflictDoNothing();
    await addAccount(ctx, tx, DEFAULT_ACCOUNT);
    // The jobs that never end. Every job has an account, so these are the operator's.
    const accountId = await requireAccountId(tx, DEFAULT_ACCOUNT);
    const perStore = names.flatMap((store) =>
      (["delete", "scrub"] as const).map((kind) => newJob(kind, { store }, { accountId, store })),
    );
    await enqueue(tx, [newJob("collect", {}, { accountId }), ...perStore]);
  });
}
