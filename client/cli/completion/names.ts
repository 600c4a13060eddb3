import type { Entry } from "../../../protocol/wire/files.ts";
import type { Model } from "../../../protocol/wire/models.ts";
import { Api, at, queryOf } from "../../library/api.ts";
import { type ClientOptions, readSettings } from "../../library/settings.ts";
import type { Kind } from "./wanted.ts";

/** Someone is waiting at a prompt. */
const PATIENCE_MS = 1500;

async function places(api: Api, typed: string): Promise<string[]> {
  const [, volume, folder = ""] = /^vol:\/\/([^/]+)\/(?:(.*)\/)?/s.exec(typed) ?? [];
  if (!volume) return (await api.firstPage("/volumes")).map(({ name }) => `vol://${name}/`);
  const entries = await api.firstPage<Entry>(at`/volumes/${volume}/files` + queryOf({ folder }));
  return entries.map(({ kind, path }) => `vol://${volume}/${kind === "folder" ? path.replace(/\/?$/, "/") : path}`);
}

async function ask(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  const { url, key } = readSettings(settings);
  const api = new Api(url, key);
  if (kind === "place") return places(api, typed);
  if (kind === "ref" && typed.includes(":")) {
    const models = await api.firstPage<Model>("/models");
    return models.flatMap(({ name, tags }) => Object.keys(tags).map((tag) => `${name}:${tag}`));
  }
  return (await api.firstPage(kind === "ref" ? "/models" : `/${kind}s`)).map(({ name }) => name);
}

/** The names that the service has of this kind. There are none if it is slow, down or unwilling: a prompt shows no errors. */
export function namesOf(settings: ClientOptions, kind: Kind, typed: string): Promise<string[]> {
  const late = new Promise<string[]>((resolve) => setTimeout(resolve, PATIENCE_MS, []).unref());
  return Promise.race([ask(settings, kind, typed).catch(() => []), late]);
}
