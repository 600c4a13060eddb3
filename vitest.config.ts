import { pathToFileURL } from "node:url";
import { configDefaults, defineConfig } from "vitest/config";
import { filesLeftOut } from "./test/support/available.ts";
import "./test/support/typescript.mjs";

/** These need no server. */
const FAST = ["test/unit/*.test.ts", "test/fuzz/*.test.ts"];
const MODELS = ["test/real-models.test.ts", "test/engines/*.test.ts"];
const PACKAGE = "test/package/*.test.ts";

/**
 * Node loads the modules itself, since Vite takes ten seconds to prepare them and makes each use of an import a call.
 * The service makes much short-lived garbage, which a larger young generation collects less often.
 */
const NATIVE = {
  experimental: { viteModuleRunner: false, nodeLoader: false },
  execArgv: [`--import=${pathToFileURL("test/support/typescript.mjs")}`, "--max-semi-space-size=64"],
};

/** A process keeps its modules from one file to the next, since loading the service takes seconds. */
const QUICK = { ...NATIVE, isolate: false, testTimeout: 90_000, hookTimeout: 120_000 };
const SLOW = { testTimeout: 900_000, hookTimeout: 900_000 };
const globalSetup = "test/support/global-setup.ts";

export default defineConfig({
  test: {
    // Most tests wait for other processes, so more files than there are cores keep the machine busy.
    maxWorkers: 4,
    projects: [
      { test: { ...QUICK, name: "fast", include: FAST, globalSetup: "test/support/scratch-setup.ts" } },
      {
        test: {
          ...QUICK,
          name: "tests",
          include: ["test/**/*.test.ts"],
          exclude: [...configDefaults.exclude, ...FAST, ...MODELS, PACKAGE, ...filesLeftOut],
          globalSetup,
          setupFiles: "test/support/clean-up.ts",
        },
      },
      { test: { ...NATIVE, ...SLOW, name: "models", include: MODELS, globalSetup } },
      { test: { ...SLOW, name: "package", include: [PACKAGE] } },
    ],
  },
});
