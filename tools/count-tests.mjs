// Sums the named vitest reports in one line, and fails if a test failed or was skipped.
import { readFileSync } from "node:fs";

const reports = process.argv.slice(2).map((path) => JSON.parse(readFileSync(path, "utf8")));
/** @type {(field: string) => number} */
const total = (field) => reports.reduce((count, report) => count + report[field], 0);

const [passed, failed] = [total("numPassedTests"), total("numFailedTests")];
const skipped = total("numTotalTests") - passed - failed;
console.log(`${passed} passed, ${failed} failed${skipped > 0 ? `, ${skipped} skipped` : ""}`);
process.exit(passed > 0 && failed + skipped === 0 && reports.every(({ success }) => success) ? 0 : 1);
