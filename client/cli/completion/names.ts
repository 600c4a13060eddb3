import type { Entry } from "../../../protocol/wire/files.ts";
import type { Model } from "../../../protocol/wire/models.ts";
import { at, queryOf } from "../../library/api.ts";
import { firstPage } from "../../library/first-page.ts";
import type { ClientOptions } from "../../library/settings.ts";
import type { Kind } from "./wanted.ts";

/** Someone is waiting at a prompt. */
const PATIENCE_MS = 1500;

async function places(settings: ClientOptions, typed: string): Promise<string[]> {
  const [, volume, folder = ""] = /^vol:\/\/([^/]+)\/(?:(.*)\/)?/s.exec(typed) ?? [];
  if (!volume) return (await firstPage(settings, "/volumes")).map(({ name }) => `vol://${name}/`);
  const entries = await firstPage<Entry>(settings, at`/volumes/${volume}/files` + queryOf({ folder }));
  return entries.map(({ kind, path }) => `vol://${volume}/${kind === "folder" ? path.replace(/\/?$/, "/") : path}`);
}

async function ask(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  if (kind === "place") return places(settings, typed);
  if (kind === "ref" && typed.includes(":")) {
    const models = await firstPage<Model>(settings, "/models");
    return models.flatMap(({ name, tags }) => Object.keys(tags).map((tag) => `${name}:${tag}`));
  }
  return (await firstPage(settings, kind === "ref" ? "/models" : `/${kind}s`)).map(({ name }) => name);
}

/** The names that the service has of this kind. There are none if it is slow, down or unwilling: a prompt shows no errors. */
export function namesOf(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  const late = new Promise<string[]>((resolve) => setTimeout(resolve, PATIENCE_MS, []).unref());
  return Promise.race([ask(settings, kind, typed).catch(() => []), late]);
}
