import { type AnyPgColumn, bigint, customType, timestamp, uuid } from "drizzle-orm/pg-core";

export const id = () => uuid().primaryKey().defaultRandom();

/** The id of the row that this one belongs to, and is deleted with. */
export const partOf = (owner: () => AnyPgColumn) => uuid().notNull().references(owner, { onDelete: "cascade" });

/** The id of another row, which cannot be deleted while this one names it. */
export const idOf = (other: () => AnyPgColumn) => uuid().notNull().references(other);

export const time = () => timestamp({ withTimezone: true });

export const createdAt = () => time().notNull().defaultNow();

export const bytes = () => bigint({ mode: "number" });

/** Text that sorts by its UTF-8 bytes, whatever the database's locale. */
export const sortedText = customType<{ data: string }>({ dataType: () => 'text COLLATE "C"' });

export const binary = customType<{ data: Buffer; driverData: Uint8Array }>({
  dataType: () => "bytea",
  fromDriver: (value) => Buffer.from(value.buffer, value.byteOffset, value.byteLength),
});
