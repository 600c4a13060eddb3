import { parse, TomlError } from "smol-toml";
import { z } from "zod";
import { WarmstartError } from "../../../protocol/errors.ts";
import { ADDRESSINGS, CERTIFICATIONS, CONTINENTS, TIERS } from "../../../protocol/names.ts";
import { suggest } from "../../../protocol/suggest.ts";

export type Environment = Readonly<Record<string, unknown>>;

export function misconfigured(message: string, hint?: string): WarmstartError {
  return new WarmstartError("bad_configuration", `In the configuration, ${message}`, hint);
}

function table<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: (issue) => {
      if (issue.code !== "unrecognized_keys") return undefined;
      const [key = ""] = issue.keys;
      return `has an unknown key "${key}". ${suggest(key, Object.keys(shape), "keys")}`;
    },
  });
}

const text = z.string({ error: (issue) => (issue.input === undefined ? "is missing." : "must be text in quotes.") });
const address = z
  .url({ protocol: /^https?$/, error: "must be an address that starts with http:// or https://." })
  .transform((url) => url.replace(/\/+$/, ""));
const duration = z.union([z.string(), z.number()], { error: 'must be a duration, such as "2h".' }).transform(String);
const flag = z.boolean({ error: "must be true or false, without quotes." });

/** One of some words, typed in any case. */
function choice<const Word extends string>(words: readonly Word[]): z.ZodType<Word> {
  const error = words.length > 2 ? `must be one of ${words.join(", ")}.` : `must be ${words.join(" or ")}.`;
  const spelling = (typed: string): string => words.find((word) => word.toLowerCase() === typed.toLowerCase()) ?? "";
  return text.transform(spelling).pipe(z.enum(words, { error }));
}

const StoreTable = table({
  url: text,
  region: text.optional(),
  tier: choice(TIERS).optional(),
  endpoint_url: address.optional(),
  public_url: address.optional(),
  s3_region: text.optional(),
  addressing: choice(ADDRESSINGS).optional(),
  credentials: text
    .toLowerCase()
    .pipe(z.literal("default", { error: 'must be "default", or be left out.' }))
    .optional(),
  access_key_id: text.optional(),
  secret_access_key: text.optional(),
  mount_path: text.optional(),
});
export type StoreTable = z.infer<typeof StoreTable>;

const RegionTable = table({
  near: z.array(text, { error: "must be a list of regions." }).default([]),
  continent: choice(CONTINENTS).optional(),
  compliance: z.array(choice(CERTIFICATIONS), { error: "must be a list." }).optional(),
  global_network: flag.optional(),
});

const price = z.number({ error: "must be a number, without quotes." }).nonnegative("cannot be negative.").default(0);
const Rate = table({ stored_gb_month: price, planned_gb: price, thousand_reads: price, thousand_writes: price });
export type Rate = z.infer<typeof Rate>;

const ConfigurationFile = table({
  stores: z.record(z.string(), StoreTable).default({}),
  regions: z.record(z.string(), RegionTable).default({}),
  policy: table({
    url_lifetime: duration.default("1h"),
    delete_after: duration.default("2h"),
    scrub_interval: duration.default("7d"),
    scrub_rate: text.default("20MB"),
    hub_url: address.optional(),
    audit_retention: duration.default("365d"),
    // More than one process resolves on two cores, with room for 25 bursts of 1,000 workers on top.
    rate_limit: z.int({ error: "must be a whole number, without quotes." }).min(1, "must be 1 or more.").default(5000),
    rate_burst: duration.default("10s"),
    allow_private_buckets: flag.default(false),
  }).prefault({}),
  rates: table({
    currency: text.default("USD"),
    global: Rate.optional(),
    standard: Rate.optional(),
    "high-performance": Rate.optional(),
    external: Rate.optional(),
  }).optional(),
});
export type ConfigurationFile = z.infer<typeof ConfigurationFile>;

/** Fills in `${NAME}` after parsing, so that no character of a secret can change the file's meaning. */
function withVariables(value: unknown, environment: Environment, where: string[]): unknown {
  if (Array.isArray(value)) return value.map((item) => withVariables(item, environment, where));
  if (typeof value === "object" && value !== null) {
    const entries = Object.entries(value);
    return Object.fromEntries(entries.map(([key, item]) => [key, withVariables(item, environment, [...where, key])]));
  }
  if (typeof value !== "string") return value;
  return value.trim().replace(/\$\{(\w+)\}/g, (_, name: string) => {
    const found = environment[name];
    if (typeof found === "string" && found.trim() !== "") return found.trim();
    throw misconfigured(`${where.join(".")} reads the variable ${name}, which is not set.`);
  });
}

function parseToml(source: string): unknown {
  try {
    return parse(source.replace(/^\uFEFF/, ""));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the parser's message quotes the file, secrets and all.
    const [reason = ""] = error.message.replace("Invalid TOML document: ", "").split("\n");
    throw misconfigured(`line ${error.line} is not valid TOML: ${reason}.`);
  }
}

/** The file's tables, with their keys and types checked. */
export function readConfigurationFile(source: string, environment: Environment): ConfigurationFile {
  const { data, error } = ConfigurationFile.safeParse(withVariables(parseToml(source), environment, []));
  if (data) return data;
  // A misspelt key explains the missing one.
  const issue = error.issues.find(({ code }) => code === "unrecognized_keys") ?? error.issues[0];
  throw misconfigured(`${issue?.path.join(".") || "the top level"} ${issue?.message}`);
}
