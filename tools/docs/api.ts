import { groupBy } from "../../protocol/batches.ts";
import { ERRORS } from "../../protocol/errors.ts";
import type { Description, Operation } from "./description.ts";
import { type Block, code, GENERATED, linkTo, plain, sentence, table } from "./markdown.ts";
import { type Lookup, type Schema, shapeOf } from "./shapes.ts";

interface Route extends Operation {
  /** Such as `GET /v1/models`. */
  title: string;
  path: string;
}

/** A route is in the first section that matches its path. */
const SECTIONS: Record<string, RegExp> = {
  "Endpoints and plans": /^\/v1\/(endpoints|copies|pulls)\b/,
  Publishes: /^\/v1\/publishes\b/,
  Models: /^\/v1\/models\b/,
  Volumes: /^\/v1\/(volumes(\/\{\w+\}(\/key)?)?|regions|usage)$/,
  "Files on volumes": /^\/v1\/(volumes|writes)\b/,
  Access: /^\/v1\/(whoami|accounts|keys|audit)\b/,
  "The service": /^\/v1\//,
};
const RUNPOD = "Runpod's routes";

const CONVENTIONS = [
  "- Send the key as `Authorization: Bearer KEY`, and bodies as JSON.",
  "- The roles are `worker`, `read`, `write` and `operator`, and each route names the least that may call it: see [Access](access.md).",
  "- A list answers with `items`, and with a `cursor` if there are more. Send that back as `?cursor=`. `?limit=` shortens a page.",
  "- A value in a path is escaped as one segment, so the model `acme/llama` is `acme%2Fllama`.",
  "- A flag in a query is `true` or `false`.",
  "- Below, `?` marks a field that may be left out, and a `time` is a string in ISO 8601, in UTC.",
  "- `/v1/openapi.json` describes the same routes, with the bounds of every field. [The S3 API and the Hub's protocol](s3-and-hub.md) are apart.",
].join("\n");

const PAGING = ["cursor", "limit"];

const nameOf = (ref: string): string => ref.slice(ref.lastIndexOf("/") + 1);
const about = ({ summary, description }: Operation): string => `${sentence(summary)} ${plain(description)}`;

function partsOf({ parameters = [], requestBody, responses }: Operation): [label: string, Schema][] {
  const inQuery = parameters.filter((each) => each.in === "query" && !PAGING.includes(each.name));
  const query: Schema = {
    type: "object",
    properties: Object.fromEntries(inQuery.map(({ name, description, schema }) => [name, { description, ...schema }])),
    required: inQuery.filter(({ required }) => required).map(({ name }) => name),
  };
  const success = Object.entries(responses).find(([status]) => status.startsWith("2"))?.[1];
  return Object.entries({
    query: inQuery.length > 0 ? query : undefined,
    body: requestBody?.content?.["application/json"]?.schema,
    reply: success?.content?.["application/json"]?.schema,
  }).flatMap(([label, schema]) => (schema ? [[label, schema]] : []));
}

/** The names of the types that are used in several places. The others are written where they are used. */
function sharedTypes(routes: Route[], schemas: Record<string, Schema>): string[] {
  const uses = new Map<string, number>();
  const visit = (schema: unknown): void => {
    for (const [, name = ""] of JSON.stringify(schema).matchAll(/"\$ref":"[^"]*\/(\w+)"/g)) {
      uses.set(name, (uses.get(name) ?? 0) + 1);
      if (uses.get(name) === 1) visit(schemas[name]);
    }
  };
  visit(routes.map(partsOf));
  return [...uses].flatMap(([name, count]) => (count > 1 ? [name] : [])).sort();
}

function describeErrors({ paths, components }: Description): Block[] {
  const described = JSON.stringify(paths);
  const rows = Object.entries(ERRORS)
    .filter(([name]) => described.includes(`\`${name}\``))
    .sort(([, a], [, b]) => a.status - b.status)
    .map(([name, { status, title }]) => [String(status), `\`${name}\``, plain(title)]);
  return [
    "## Errors",
    "An error is `application/problem+json`. Its `detail` says what failed, and its `hint` what to do. A 429 has done nothing, and has a `Retry-After`.",
    ...code("text", [shapeOf(components.schemas.Problem ?? {}, nameOf)]),
    ...table(["status", "code", "title"], rows),
  ];
}

export function apiReference(description: Description): Block[] {
  const { schemas } = description.components;
  const routes = Object.entries(description.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(
      ([method, each]): Route => ({ ...each, path, title: `${method.toUpperCase()} ${path}` }),
    ),
  );
  const sections = groupBy(routes, ({ path }) => Object.entries(SECTIONS).find(([, its]) => its.test(path))?.[0]);
  const ours = Object.keys(SECTIONS).map((title) => ({ title, routes: sections.get(title) ?? [] }));
  const ourRoutes = ours.flatMap((section) => section.routes);
  const shared = sharedTypes(ourRoutes, schemas);

  /** The shapes as one block of code, and links to the types that they name. */
  const describeShapes = (parts: [label: string, Schema][]): Block[] => {
    const named = new Set<string>();
    const lookUp: Lookup = (ref) => {
      const name = nameOf(ref);
      if (!shared.includes(name)) return schemas[name] ?? {};
      named.add(name);
      return name;
    };
    const lines = parts.map(([label, schema]) => `${label && `${label}: `}${shapeOf(schema, lookUp)}`);
    return [...code("text", lines), ...(named.size > 0 ? [`See ${[...named].map(linkTo).join(", ")}.`] : [])];
  };
  const describeRoute = (route: Route): Block[] => [
    `### ${route.title}`,
    about(route),
    ...describeShapes(partsOf(route)),
  ];
  const runpodRows = (sections.get(undefined) ?? []).map((route) => [`\`${route.title}\``, about(route)]);

  return [
    "# The JSON API",
    GENERATED,
    [...Object.keys(SECTIONS), RUNPOD, "Types", "Errors"].map(linkTo).join(" · "),
    CONVENTIONS,
    ...ours.flatMap(({ title, routes }) => [`## ${title}`, ...routes.flatMap(describeRoute)]),
    `## ${RUNPOD}`,
    "These take and give Runpod's shapes, which `/v1/openapi.json` has too.",
    ...table(["route", "does"], runpodRows),
    "## Types",
    ...shared.flatMap((name) => [`### ${name}`, ...describeShapes([["", schemas[name] ?? {}]])]),
    ...describeErrors(description),
  ];
}
