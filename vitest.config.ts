import { configDefaults, defineConfig } from "vitest/config";
import { filesLeftOut } from "./test/support/available.ts";

const MODELS = "test/real-models.test.ts";
const PACKAGE = "test/package/*.test.ts";
const shared = { globalSetup: "test/support/global-setup.ts", testTimeout: 90_000, hookTimeout: 120_000 };

export default defineConfig({
  test: {
    // Most tests wait for other processes, so one file more than there are cores keeps the machine busy.
    maxWorkers: 3,
    projects: [
      {
        test: {
          ...shared,
          name: "tests",
          include: ["test/**/*.test.ts"],
          exclude: [...configDefaults.exclude, MODELS, PACKAGE, ...filesLeftOut],
        },
      },
      { test: { ...shared, name: "models", include: [MODELS], testTimeout: 900_000, hookTimeout: 900_000 } },
      { test: { name: "package", include: [PACKAGE], testTimeout: 900_000, hookTimeout: 900_000 } },
    ],
  },
});
