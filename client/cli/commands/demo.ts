import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { PublishResult } from "../../library/publish/publish.ts";
import type { PullResult } from "../../library/pull/options.ts";
import { Warmstart } from "../../library/warmstart.ts";
import { type CliCommand, interruption } from "../command.ts";
import { loadRuntime } from "../load-runtime.ts";
import type { ProgressView } from "../progress.ts";
import { writeSampleModel } from "../sample-model.ts";
import { table } from "../text.ts";
import { describePublish } from "./publish.ts";
import { describeSources } from "./pull.ts";

const SAMPLE = { mib: 256, shards: 2 };
const [NAME, REGION] = ["demo", "eu-1"];

interface Tour {
  published: PublishResult;
  cold: PullResult;
  warm: PullResult;
  again: PullResult;
}

async function tour(
  client: Warmstart,
  source: string,
  root: string,
  view: ProgressView,
  signal: AbortSignal,
): Promise<Tour> {
  const announce = (step: string): void => {
    view.finish();
    view.onNote(`$ ${step}`);
  };
  const observer = { ...view, signal };
  const pull = (folder: string): Promise<PullResult> =>
    client.pull(join(root, folder), { ...observer, endpoint: NAME, region: REGION });
  announce(`warmstart publish ${source} ${NAME}`);
  const published = await client.publish(source, NAME, observer);
  announce(`warmstart deploy ${NAME} --model ${NAME} --regions ${REGION} --lazy`);
  await client.deploy(NAME, { models: [NAME], regions: [REGION], lazy: true });
  announce(`warmstart pull worker-1 --endpoint ${NAME} --region ${REGION}    # a miss, which starts the fill`);
  const cold = await pull("worker-1");
  announce(`warmstart deploy ${NAME} --no-lazy --wait`);
  const { release } = await client.deploy(NAME, { lazy: false });
  await client.wait({ endpoint: NAME, release }, observer);
  announce(`warmstart pull worker-2 --endpoint ${NAME} --region ${REGION}`);
  return { published, cold, warm: await pull("worker-2"), again: await pull("worker-2") };
}

async function runDemo(root: string, folder: string | undefined, view: ProgressView): Promise<Tour> {
  const signal = interruption("The demo was interrupted.");
  view.onNote("Starting the embedded service. Making its database takes a few seconds.");
  const { start } = await loadRuntime();
  // None of the user's environment, so that the demo never touches a real database or service.
  const service = await start({
    data: join(root, "data"),
    listen: { host: "127.0.0.1", port: 0 },
    jobs: true,
    environment: { WARMSTART_LOG_LEVEL: "warn" },
  });
  try {
    const source = folder ?? join(root, "model");
    if (!folder) await writeSampleModel(source, SAMPLE);
    const client = new Warmstart({ url: service.url, key: service.ctx.operatorKey, environment: {} });
    return await tour(client, source, root, view, signal);
  } finally {
    await service.stop();
  }
}

export function addDemo(program: CliCommand): void {
  program
    .subcommand("demo", "try it all on a throwaway service")
    .description("publish, deploy and pull a model on a throwaway service")
    .argument("[folder]", "your own model (default: a generated one)")
    .option("--keep", "keep the service's data and the pulled folders")
    .run(async ({ view, print }, typed: string | undefined, { keep }: { keep?: boolean }) => {
      // `npm run demo` changes to the package's folder, and says where it was started.
      const folder =
        typed && resolve((process.env.npm_lifecycle_event === "demo" && process.env.INIT_CWD) || ".", typed);
      if (folder && !existsSync(folder))
        throw new WarmstartError("bad_source", `There is no file or folder ${folder}.`);
      const root = await mkdtemp(join(tmpdir(), "warmstart-demo-"));
      const result = await runDemo(root, folder, view).finally(
        () => keep || rm(root, { recursive: true, force: true }),
      );
      print({ ...result, kept: keep ? root : undefined }, [
        "",
        describePublish(result.published),
        ...table([
          ["Cold region:", describeSources(result.cold)],
          ["Warm region:", describeSources(result.warm)],
          ["Same worker again:", describeSources(result.again)],
        ]),
        "Every block was checked. Here both volumes are folders on this machine, so they are about as fast.",
        keep && `Kept in ${root}. Serve it again with: warmstart serve --data ${join(root, "data")}`,
      ]);
    });
}
