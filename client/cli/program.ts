import { Command } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { addAccessCommands } from "./commands/access.ts";
import { addAdviseCommand } from "./commands/advise.ts";
import { addAuditCommand } from "./commands/audit.ts";
import { addBenchCommand } from "./commands/bench.ts";
import { addCacheCommands } from "./commands/cache.ts";
import { addCompletionCommand } from "./commands/completion.ts";
import { addDemoCommand } from "./commands/demo.ts";
import { addDeployCommand } from "./commands/deploy.ts";
import { addDoctorCommand } from "./commands/doctor.ts";
import { addEndpointCommands } from "./commands/endpoint.ts";
import { addFileCommands } from "./commands/files.ts";
import { addKeyCommands } from "./commands/key.ts";
import { addModelCommands } from "./commands/model.ts";
import { addPublishCommand } from "./commands/publish.ts";
import { addPullCommand } from "./commands/pull.ts";
import { addRecoverCommand } from "./commands/recover.ts";
import { addRegionCommands } from "./commands/region.ts";
import { addResolveCommand } from "./commands/resolve.ts";
import { addServiceCommands } from "./commands/service.ts";
import { addStatusCommand } from "./commands/status.ts";
import { addUpkeepCommands } from "./commands/upkeep.ts";
import { addUsageCommand } from "./commands/usage.ts";
import { addVolumeCommands } from "./commands/volume.ts";
import { styleHelp } from "./help.ts";
import { explainWrongCalls } from "./wrong-calls.ts";

export function createProgram(): Command {
  const program = styleHelp(new Command("warmstart"))
    .description("Gets checked model weights onto cold GPU workers, at the link's speed.")
    .version(manifest.version, "-V, --version", "print Warmstart's version")
    .option("--json", "print the result as one JSON value")
    .option("--url <url>", "the service (default: $WARMSTART_URL, else the last login)")
    .option("--key <key>", "the key (default: $WARMSTART_KEY, else the saved one)")
    .exitOverride();
  program.commandsGroup("Models and workers:");
  addPublishCommand(program);
  addDeployCommand(program);
  addPullCommand(program);
  addResolveCommand(program);
  addStatusCommand(program);
  addEndpointCommands(program);
  addModelCommands(program);
  addCacheCommands(program);
  addBenchCommand(program);
  program.commandsGroup("Volumes and files:");
  addVolumeCommands(program);
  addRegionCommands(program);
  addFileCommands(program);
  addAdviseCommand(program);
  addUsageCommand(program);
  program.commandsGroup("Access and setup:");
  addAccessCommands(program);
  addKeyCommands(program);
  addAuditCommand(program);
  addCompletionCommand(program);
  program.commandsGroup("The service:");
  addDemoCommand(program);
  addServiceCommands(program);
  addDoctorCommand(program);
  addUpkeepCommands(program);
  addRecoverCommand(program);
  explainWrongCalls(program);
  return program;
}
