// From the deploy form to its request and its command. Like the command, a request holds only what is to change.

import { TIERS } from "../protocol/names.ts";
import { parseSize } from "../protocol/quantities.ts";
import type { DeployRequest, Endpoint } from "../protocol/wire/endpoints.ts";
import { command, flag, toggle } from "./commands.ts";
import { type Form, wrongField } from "./form.ts";

export type Settings = Pick<Endpoint, "models" | "canary" | "lazy" | "compact" | "compileCache" | "pin" | "allow"> & {
  regions: string[];
};

export function settingsOf(endpoint?: Endpoint): Settings {
  const {
    models = [],
    canary = 0,
    lazy = false,
    compact = true,
    compileCache = false,
    pin = [],
    allow = [],
  } = endpoint ?? {};
  const regions = endpoint?.regions.map(({ region }) => region).sort() ?? [];
  return { models, regions, canary, lazy, compact, compileCache, pin, allow };
}

function changesIn(form: Form, old: Settings): DeployRequest {
  const ifChanged = <Name extends keyof Settings>(name: Name, value: Settings[Name]): Settings[Name] | undefined =>
    JSON.stringify(value) === JSON.stringify(old[name]) ? undefined : value;
  return {
    models: form.has("models") ? ifChanged("models", form.list("models")) : undefined,
    from: form.optional("from"),
    regions: ifChanged("regions", form.list("regions").sort()),
    canary: ifChanged("canary", Number(form.text("canary").replace(/%$/, ""))),
    tier: TIERS.find((tier) => tier === form.text("tier")),
    lazy: ifChanged("lazy", form.has("lazy")),
    compact: ifChanged("compact", form.has("compact")),
    compileCache: ifChanged("compileCache", form.has("compileCache")),
    pin: ifChanged("pin", form.list("pin")),
    allow: ifChanged("allow", form.list("allow")),
    now: form.has("now") || undefined,
  };
}

/** True if it may give workers the next release at once, whichever that is by then. */
export function maySwitch(form: Form, old: Settings): boolean {
  const { canary, now, lazy } = changesIn(form, old);
  return canary === 0 || now === true || lazy === true;
}

export function deployRequest(form: Form, old: Settings): DeployRequest {
  const request = changesIn(form, old);
  const { canary = 0 } = request;
  if (!(canary >= 0 && canary <= 100)) throw wrongField("canary", "Give a percentage, from 0 to 100.");
  return { ...request, volumeSize: form.parsed("volumeSize", parseSize) };
}

export function deployCommand(name: string, form: Form, old: Settings): string {
  const { models, from, regions, canary, tier, lazy, compact, compileCache, pin, allow, now } = changesIn(form, old);
  // An empty word clears a list.
  const globs = (list?: string[]): string[] | undefined => (list?.length === 0 ? [""] : list);
  return command(
    "deploy",
    name,
    flag("model", models),
    flag("from", from),
    flag("regions", regions?.join(",")),
    flag("canary", canary !== undefined && (Number.isNaN(canary) ? "PERCENT" : String(canary))),
    flag("volume-size", form.optional("volumeSize")),
    flag("tier", tier),
    toggle("lazy", lazy),
    toggle("compact", compact),
    toggle("compile-cache", compileCache),
    flag("pin", globs(pin)),
    flag("allow", globs(allow)),
    toggle("now", now),
  );
}
