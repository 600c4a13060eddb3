// Fails if the schema has changes that no migration holds. It generates into a copy, and so changes nothing.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";

mkdirSync(".tools", { recursive: true });
const copy = mkdtempSync(".tools/migrations-");
cpSync("migrations", copy, { recursive: true });
const flags = ["--dialect=postgresql", "--schema=./schema", "--casing=snake_case", `--out=${copy}`];
const output = execFileSync("node_modules/.bin/drizzle-kit", ["generate", ...flags], { encoding: "utf8" });
rmSync(copy, { recursive: true });
if (!output.includes("No schema changes")) {
  console.error("schema/ and migrations/ differ. Run: npm run migrations:generate");
  process.exit(1);
}
console.log("The migrations match the schema.");
