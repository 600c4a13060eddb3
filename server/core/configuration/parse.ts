import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { MAX_URL_LIFETIME_MS } from "../../../protocol/limits.ts";
import { checkName } from "../../../protocol/names.ts";
import { parseDuration, parseSize } from "../../../protocol/quantities.ts";
import type { Region } from "../../../protocol/wire/accounts.ts";
import { type S3Credentials, whyNotVirtual } from "../../stores/s3-location.ts";
import { type Configuration, findRegion, type Policy, regionHint, type StoreSettings } from "./configuration.ts";
import type { ConfigurationFile, Environment, StoreTable } from "./file.ts";
import { misconfigured, readConfigurationFile } from "./file.ts";

/** Between the end of a URL and the deletion of its copy. A directory store rounds that end up to a second (invariant 4). */
const LEAST_MARGIN_MS = 1000;

export function parseConfiguration(source: string, environment: Environment): Configuration {
  const file = readConfigurationFile(source, environment);
  const regions: Region[] = [];
  const stores = Object.entries(file.stores).map(([name, table]) => storeOf(name, table, regions));
  const [global, another] = stores.filter(({ region }) => region === undefined);
  if (!global) throw misconfigured("there is no global store.", "Add a [stores.NAME] table with a url and no region.");
  if (another)
    throw misconfigured(
      `both ${global.name} and ${another.name} have no region.`,
      "Only the one global store has none.",
    );
  const tables = Object.entries(file.regions).map(([name, table]) => ({
    region: declareRegion(regions, name, "regions"),
    ...table,
  }));
  linkNearRegions(tables, regions);
  return {
    stores: new Map(stores.map((store) => [store.name, store])),
    globalStore: global.name,
    regions,
    catalog: new Map(tables.map(({ region, near: _, ...facts }) => [region.name, facts])),
    policy: policyOf(file.policy, environment),
    rates: file.rates,
  };
}

/** Names the place in the file in an error from one of the shared parsers. */
function at<T>(where: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw misconfigured(`${where}: ${messageOf(error)}`, error instanceof WarmstartError ? error.hint : undefined);
  }
}

/** The first spelling of a region is the one that is shown. */
function declareRegion(regions: Region[], name: string, where: string): Region {
  const known = findRegion(regions, name);
  if (known) return known;
  const region: Region = { name: at(where, () => checkName(name, "region")), tiers: [], near: [] };
  regions.push(region);
  return region;
}

function storeOf(name: string, table: StoreTable, regions: Region[]): StoreSettings {
  const where = `stores.${at("stores", () => checkName(name, "store"))}`;
  const tier = table.tier ?? "standard";
  const region = table.region === undefined ? undefined : declareRegion(regions, table.region, `${where}.region`);
  if (region?.tiers.includes(tier)) throw misconfigured(`${where} is a second ${tier} store in ${region.name}.`);
  region?.tiers.push(tier);

  const common = { name, region: region?.name, tier };
  const publicUrl = table.public_url;
  if (table.url.startsWith("file:///")) {
    const location = { url: new URL(table.url), publicUrl, mountPath: table.mount_path };
    return { ...common, type: "directory", location };
  }
  const [, bucket, path = ""] = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/.exec(table.url) ?? [];
  if (!bucket) throw misconfigured(`${where}.url must look like s3://bucket/optional/prefix or file:///absolute/path.`);
  const location = {
    bucket,
    prefix: `${path}/`.replace(/\/+/g, "/").replace(/^\//, ""),
    endpointUrl: table.endpoint_url,
    publicUrl,
    region: table.s3_region ?? "us-east-1",
    addressing: table.addressing,
    credentials: credentialsOf(table, where),
  };
  const reason = at(where, () => whyNotVirtual(location));
  if (reason) throw misconfigured(`${where}.addressing cannot be "virtual": ${reason}.`, 'Use addressing = "path".');
  return { ...common, type: "s3", location };
}

/** The machine's own credentials are used only where the table asks for them. */
function credentialsOf(table: StoreTable, where: string): S3Credentials | "default" {
  const { credentials, access_key_id: accessKeyId, secret_access_key: secretAccessKey } = table;
  if (credentials && (accessKeyId || secretAccessKey))
    throw misconfigured(`${where} has both credentials = "default" and an access key.`, "Remove one of them.");
  if (credentials) return credentials;
  if (accessKeyId && secretAccessKey) return { accessKeyId, secretAccessKey };
  const hint = 'For a role, a profile or a session token, set credentials = "default".';
  throw misconfigured(`${where} needs access_key_id and secret_access_key.`, hint);
}

/** Nearness goes both ways. A region's own list comes first, since its order is a preference. */
function linkNearRegions(declared: { region: Region; near: string[] }[], regions: Region[]): void {
  const pairs = declared.flatMap(({ region, near }) =>
    near.map((typed): [Region, Region] => {
      const other = findRegion(regions, typed);
      if (other) return [region, other];
      throw misconfigured(
        `regions.${region.name}.near names "${typed}", which is not a region.`,
        `${regionHint(regions, typed)} A region with no store needs a [regions.NAME] table of its own.`,
      );
    }),
  );
  for (const [from, to] of [...pairs, ...pairs.map(([a, b]): [Region, Region] => [b, a])]) {
    if (from !== to && !from.near.includes(to.name)) from.near.push(to.name);
  }
  const lost = regions.find(({ tiers, near }) => tiers.length + near.length === 0);
  if (lost) {
    const others = regions.filter((region) => region !== lost);
    throw misconfigured(`regions.${lost.name} has no store and is near no region.`, regionHint(others, lost.name));
  }
}

function policyOf(table: ConfigurationFile["policy"], { HF_ENDPOINT }: Environment): Policy {
  type Duration = "url_lifetime" | "delete_after" | "rate_burst" | "audit_retention" | "scrub_interval";
  const msOf = (key: Duration): number => at(`policy.${key}`, () => parseDuration(table[key]));

  const [urlLifetimeMs, deleteAfterMs] = [msOf("url_lifetime"), msOf("delete_after")];
  // Signatures count whole seconds.
  if (urlLifetimeMs < 1000 || urlLifetimeMs > MAX_URL_LIFETIME_MS)
    throw misconfigured("policy.url_lifetime must be from 1s to 7d.");
  if (deleteAfterMs <= urlLifetimeMs) {
    const message = `policy.delete_after (${table.delete_after}) must be longer than url_lifetime (${table.url_lifetime}).`;
    throw misconfigured(message, "A copy has to outlive every URL that was signed for it.");
  }
  const rateBurstMs = msOf("rate_burst");
  if (rateBurstMs < 1000) throw misconfigured("policy.rate_burst must be 1s or more.");
  const auditRetentionMs = msOf("audit_retention");
  // A bare number is seconds, so `audit_retention = 90` would empty the log.
  if (auditRetentionMs < parseDuration("1d") || auditRetentionMs > parseDuration("36500d"))
    throw misconfigured("policy.audit_retention must be from 1d to 36500d.");

  const usualHub = URL.canParse(String(HF_ENDPOINT)) ? String(HF_ENDPOINT) : "https://huggingface.co";
  return {
    auditRetentionMs,
    rateLimit: table.rate_limit,
    rateBurstMs,
    urlLifetimeMs,
    deleteAfterMs: Math.max(deleteAfterMs, urlLifetimeMs + LEAST_MARGIN_MS),
    scrubIntervalMs: msOf("scrub_interval"),
    scrubBytesPerSecond: at("policy.scrub_rate", () => parseSize(table.scrub_rate.replace(/\/s$/, ""))),
    allowPrivateBuckets: table.allow_private_buckets,
    hubUrl: table.hub_url ?? usualHub.trim().replace(/\/+$/, ""),
  };
}
