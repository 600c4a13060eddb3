import { WarmstartError } from "./errors.ts";
import { MAX_NAME_LENGTH } from "./limits.ts";
import { checkPath } from "./paths.ts";

export const DEFAULT_TAG = "main";
/** In place of an endpoint's name in a resolve: the one that the worker key belongs to. */
export const OWN_ENDPOINT = "-";
export const TIERS = ["standard", "high-performance"] as const;
export const VOLUME_KINDS = ["network", "global", "external"] as const;
/** Whether a bucket's name goes in the path of its URLs or in their host. */
export const ADDRESSINGS = ["path", "virtual"] as const;
export const KEY_ROLES = ["read", "write", "worker"] as const;

/** These two are what Runpod's catalog can say of a data center, in its own words. */
export const CONTINENTS = [
  "NORTH_AMERICA",
  "SOUTH_AMERICA",
  "EUROPE",
  "ASIA",
  "MIDDLE_EAST",
  "AFRICA",
  "OCEANIA",
  "ANTARCTICA",
  "UNKNOWN",
] as const;
export const CERTIFICATIONS = [
  "GDPR",
  "ISO_IEC_27001",
  "ISO_14001",
  "PCI_DSS",
  "HITRUST",
  "SOC_1_TYPE_2",
  "SOC_2_TYPE_2",
  "SOC_3_TYPE_2",
  "ITAR",
  "FISMA_HIGH",
  "HIPAA",
  "RENEWABLE",
] as const;

export type Tier = (typeof TIERS)[number];
export type VolumeKind = (typeof VOLUME_KINDS)[number];
export type Addressing = (typeof ADDRESSINGS)[number];
export type KeyRole = (typeof KEY_ROLES)[number];

/** A model at a tag, or at a version id or the start of one. */
export type ModelRef =
  { model: string; tag: string; version?: undefined } | { model: string; tag?: undefined; version: string };

/** What an endpoint puts in its workers' folders. `subdir` is empty for the top. For `knownAs`, see `MountedVersion`. */
export type Mount = ModelRef & { subdir: string; knownAs?: string };

const NAME = new RegExp(`^[A-Za-z0-9][A-Za-z0-9._-]{0,${MAX_NAME_LENGTH - 1}}$`);
const NAME_RULE = `Use up to ${MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores, and start with a letter or digit.`;
/** These would make a Hub address parse two ways. */
const RESERVED_FIRST_SEGMENTS = ["r", "api"];
/** As many digits of a version id as the commands print. */
const SHORT_VERSION_DIGITS = 12;

export function refuseAs(text: string, what: string, hint: string): never {
  throw new WarmstartError("invalid", `${JSON.stringify(text)} is not a ${what}.`, hint);
}

/** For accounts, keys, endpoints, regions and stores. */
export function checkName(name: string, of: string): string {
  return NAME.test(name) ? name : refuseAs(name, `valid ${of} name`, NAME_RULE);
}

export function checkModelName(name: string): string {
  const segments = name.split("/");
  if (segments.length > 2)
    refuseAs(name, "valid model name", "A model's name holds one slash at most, as in acme/llama.");
  if (!segments.every((segment) => NAME.test(segment))) refuseAs(name, "valid model name", NAME_RULE);
  if (RESERVED_FIRST_SEGMENTS.includes(segments[0] ?? "")) {
    refuseAs(name, "valid model name", `Its first segment cannot be ${RESERVED_FIRST_SEGMENTS.join(" or ")}.`);
  }
  return name;
}

export function checkTag(tag: string): string {
  if (/^[0-9a-f]{40}$/i.test(tag))
    refuseAs(tag, "valid tag", "It reads as a version id. Name a version as MODEL@VERSION.");
  return NAME.test(tag) ? tag : refuseAs(tag, "valid tag", NAME_RULE);
}

export function checkVersion(version: string): string {
  if (!/^[0-9a-f]{7,40}$/i.test(version))
    refuseAs(version, "valid version", "Give its 40 hex digits, or at least the first 7.");
  return version.toLowerCase();
}

export const EVENT_ID = /^evt_\d{1,16}$/;

export function checkEventId(id: string): string {
  return EVENT_ID.test(id)
    ? id
    : refuseAs(id, "valid event id", "`warmstart events` shows them. Each starts with evt_.");
}

/** Reads `NAME`, `NAME:TAG` or `NAME@VERSION`. */
export function parseRef(text: string): ModelRef {
  const [, name = "", mark, rest = ""] = /^([^:@]*)(?:([:@])(.*))?$/s.exec(text.trim()) ?? [];
  const model = checkModelName(name);
  if (mark === "@") return { model, version: checkVersion(rest) };
  return { model, tag: mark ? checkTag(rest) : DEFAULT_TAG };
}

/** True of `NAME`, which some commands take to mean the whole model. */
export function isBareName(text: string): boolean {
  return !/[:@]/.test(text);
}

/** A whole model, or one tag or version of it. */
export interface ModelSubject {
  model: string;
  tag?: string;
  version?: string;
}

export function parseSubject(text: string): ModelSubject {
  return isBareName(text) ? { model: checkModelName(text.trim()) } : parseRef(text);
}

/** Reads `REF` or `REF=SUBDIR`. */
export function parseMount(text: string): Mount {
  const [ref = "", ...rest] = text.split("=");
  const typed = rest.join("=").trim();
  const subdir = typed === "." ? "" : typed.replace(/^\.\//, "").replace(/(?<=.)\/+$/, "");
  if (subdir !== "") checkPath(subdir);
  return { ...parseRef(ref), subdir };
}

export function formatRef(ref: ModelRef): string {
  return ref.tag === undefined ? `${ref.model}@${ref.version}` : `${ref.model}:${ref.tag}`;
}

export function formatMount(mount: Mount): string {
  return mount.subdir === "" ? formatRef(mount) : `${formatRef(mount)}=${mount.subdir}`;
}

export function shortVersion(version: string): string {
  return version.slice(0, SHORT_VERSION_DIGITS);
}
