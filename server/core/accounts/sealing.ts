import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";
import { eq } from "drizzle-orm";
import { WarmstartError } from "../../../protocol/errors.ts";
import { settings } from "../../../schema/accounts.ts";
import type { Context } from "../context.ts";
import { type Database, only, type Transaction } from "../database.ts";

const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** The setting that says which secret the database's credentials are sealed with. */
export const FINGERPRINT = "secret_fingerprint";

/** Sealed in place of a credential that a recovery could not bring back. No real one is empty. */
export const LOST_CREDENTIAL = "";

export type Secrets = Pick<Context, "secret" | "oldSecret">;

/** One, or two while it is being rotated. */
export function secretsOf({ secret, oldSecret }: Secrets): string[] {
  return oldSecret === undefined ? [secret] : [secret, oldSecret];
}

function derive(secret: string, purpose: string): Buffer {
  return createHmac("sha256", secret).update(purpose).digest();
}

/** Tells one secret from another, and gives away neither. */
export function fingerprintOf(secret: string): string {
  return derive(secret, "fingerprint").toString("hex");
}

/** It opens only for the same `owner`, so it cannot be moved to another row. */
export function sealWith(secret: string, owner: string, text: string): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv("aes-256-gcm", derive(secret, `seal ${owner}`), nonce);
  const body = Buffer.concat([cipher.update(text, "utf8"), cipher.final()]);
  return Buffer.concat([nonce, cipher.getAuthTag(), body]).toString("base64");
}

/** Nothing if it was sealed with another secret. */
export function openWith(secret: string, owner: string, sealed: string): string | undefined {
  const bytes = Buffer.from(sealed, "base64");
  try {
    const decipher = createDecipheriv("aes-256-gcm", derive(secret, `seal ${owner}`), bytes.subarray(0, NONCE_BYTES));
    decipher.setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES));
    return Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES + TAG_BYTES)), decipher.final()]).toString("utf8");
  } catch {
    return undefined;
  }
}

function outOfDate(): WarmstartError {
  const message = "WARMSTART_SECRET has been rotated, and this process does not have the new one.";
  return new WarmstartError("unavailable", message, "Start it again with the new secret.");
}

/** Encrypts a credential that this transaction stores. A rotation waits for the commit, and so never misses it. */
export async function seal(secrets: Secrets, tx: Transaction, owner: string, text: string): Promise<string> {
  const { value } = only(await tx.select().from(settings).where(eq(settings.name, FINGERPRINT)).for("share"));
  return sealWith(secretWith(secrets, value), owner, text);
}

/** The secret that the database names, and so one that every process has. */
export async function currentSecret(secrets: Secrets, db: Database): Promise<string> {
  return secretWith(secrets, only(await db.select().from(settings).where(eq(settings.name, FINGERPRINT))).value);
}

function secretWith(secrets: Secrets, fingerprint: string): string {
  const secret = secretsOf(secrets).find((each) => fingerprintOf(each) === fingerprint);
  if (secret === undefined) throw outOfDate();
  return secret;
}

export function unseal(secrets: Secrets, owner: string, sealed: string): string {
  for (const secret of secretsOf(secrets)) {
    const text = openWith(secret, owner, sealed);
    if (text !== undefined) return text;
  }
  throw outOfDate();
}
