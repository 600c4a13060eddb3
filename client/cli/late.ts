// What `bench` and `completion` load when they run, so that `pull` starts without it. It is bundled apart, with its own
// copy of what it imports: see tools/build.mjs.
export { bench } from "../library/measure/bench.ts";
export { describeBench } from "./bench-report.ts";
export { complete } from "./completion/complete.ts";
export { SCRIPTS } from "./completion/scripts.ts";
