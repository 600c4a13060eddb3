import manifest from "../../package.json" with { type: "json" };
import { CliCommand } from "./command.ts";
import { addAccess, addAudit } from "./commands/access.ts";
import { addAdvise } from "./commands/advise.ts";
import { addBench } from "./commands/bench.ts";
import { addDemo } from "./commands/demo.ts";
import { addDeploy } from "./commands/deploy.ts";
import { addEndpoint } from "./commands/endpoint.ts";
import { addEvents, addWebhook } from "./commands/events.ts";
import { addFiles } from "./commands/files.ts";
import { addInitContainer } from "./commands/init-container.ts";
import { addKey } from "./commands/key.ts";
import { addModel } from "./commands/model.ts";
import { addPublish } from "./commands/publish.ts";
import { addCache, addPull } from "./commands/pull.ts";
import { addSearch } from "./commands/search.ts";
import { addService } from "./commands/service.ts";
import { addStatus } from "./commands/status.ts";
import { addUpkeep } from "./commands/upkeep.ts";
import { addUsage } from "./commands/usage.ts";
import { addVolume } from "./commands/volume.ts";
import { addCompletion } from "./completion/complete.ts";
import { styleHelp } from "./help.ts";
import { explainWrongCalls } from "./wrong-calls.ts";

/** In the order of the help and the reference. */
const GROUPS = {
  "Models and workers:": [
    addPublish,
    addDeploy,
    addPull,
    addStatus,
    addEndpoint,
    addModel,
    addEvents,
    addWebhook,
    addCache,
    addBench,
    addInitContainer,
  ],
  "Volumes and files:": [addVolume, addFiles, addSearch, addAdvise, addUsage],
  "Access and setup:": [addAccess, addKey, addAudit, addCompletion],
  "The service:": [addDemo, addService, addUpkeep],
};

export function createProgram(): CliCommand {
  const program = new CliCommand("warmstart")
    .description("Gets checked model weights onto cold GPU workers, at the link's speed.")
    .version(manifest.version, "-V, --version", "print Warmstart's version")
    .option("--json", "print the result as one JSON value")
    .option("--url <url>", "the service (default: $WARMSTART_URL, else the last login)")
    .option("--key <key>", "the key (default: $WARMSTART_KEY, else the saved one)")
    .exitOverride();
  styleHelp(program);
  for (const [heading, adders] of Object.entries(GROUPS)) {
    program.commandsGroup(heading);
    for (const add of adders) add(program);
  }
  explainWrongCalls(program);
  return program;
}
