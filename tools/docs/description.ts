import { readdirSync } from "node:fs";
import { z } from "zod";
import { DESCRIPTION_HEAD } from "../../functions/api/api.ts";
import { createApp } from "../../functions/app.ts";
import type { Schema } from "./shapes.ts";

interface Content {
  content?: Record<string, { schema: Schema }>;
}

export interface Operation {
  summary: string;
  description: string;
  parameters?: { name: string; in: string; required?: boolean; description?: string; schema: Schema }[];
  requestBody?: Content;
  responses: Record<string, Content>;
}

/** The part of OpenAPI that the reference reads. */
export interface Description {
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, Schema> };
}

/** A shape with fewer fields reads better in place, and two such may be alike by chance. */
const LEAST_FIELDS_TO_NAME = 4;

/** Equal for two uses of one shape, whatever each says of it. */
function identityOf({ description: _, ...shape }: Schema): string {
  return JSON.stringify(shape);
}

/** What `/v1/openapi.json` answers, but with each object of `protocol/wire/` under the name that it has there. */
export async function describeApi(): Promise<Description> {
  const app = createApp();
  for (const file of readdirSync("protocol/wire").sort()) {
    const exported: object = await import(`../../protocol/wire/${file.replace(/\.ts$/, "")}.ts`);
    for (const [id, schema] of Object.entries(exported)) {
      if (!(schema instanceof z.ZodObject) || schema.meta()?.id) continue;
      if (Object.keys(schema.shape).length >= LEAST_FIELDS_TO_NAME) app.openAPIRegistry.register(id, schema.clone());
    }
  }
  const text = JSON.stringify(app.getOpenAPI31Document(DESCRIPTION_HEAD));
  const { paths, components }: Description = JSON.parse(text);
  const names = new Map(Object.entries(components.schemas).map(([name, schema]) => [identityOf(schema), name]));
  const withNames = <T>(value: T): T =>
    JSON.parse(
      JSON.stringify(value, (key, inner: Schema | null) => {
        const name = key !== "" && inner?.type === "object" && names.get(identityOf(inner));
        return name ? { $ref: `#/components/schemas/${name}`, description: inner.description } : inner;
      }),
    );
  const schemas = Object.entries(components.schemas).map(([name, schema]) => [name, withNames(schema)]);
  return { paths: withNames(paths), components: { schemas: Object.fromEntries(schemas) } };
}
