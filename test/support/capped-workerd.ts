// `wrangler dev` enforces no limit on memory, so this runs the same bundle on workerd itself, with a cap on its heap.
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parse } from "smol-toml";
import { scratch } from "./files.ts";
import { freePort, launch, ready, succeed } from "./processes.ts";

/** It has no Queue, so it suits only requests that start no job. Past the cap, the process dies. */
export async function cappedWorkerd({ config, environment }, heapMb) {
  const folder = scratch();
  const wrangler = resolve("node_modules/wrangler/wrangler-dist/cli.js");
  await succeed(process.execPath, [wrangler, "deploy", "--dry-run", `--outdir=${folder}`], {
    env: {
      PATH: process.env.PATH,
      HOME: folder,
      WRANGLER_SEND_METRICS: "false",
      WRANGLER_SEND_ERROR_REPORTS: "false",
      WRANGLER_HIDE_BANNER: "true",
    },
  });
  const settings = parse(readFileSync("wrangler.toml", "utf8"));
  const bindings = Object.entries({ ...environment, WARMSTART_CONFIG: readFileSync(config, "utf8") }).map(
    ([name, text]) => `(name = "${name}", text = ${JSON.stringify(text)})`,
  );
  const address = `127.0.0.1:${await freePort()}`;
  writeFileSync(
    join(folder, "config.capnp"),
    `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      v8Flags = ["--max-heap-size=${heapMb}"],
      sockets = [(name = "http", address = "${address}", http = (), service = "main")],
      services = [
        (name = "internet", network = (allow = ["local"])),
        (name = "main", worker = (
          modules = [(name = "worker.js", esModule = embed "worker.js")],
          compatibilityDate = "${settings.compatibility_date}",
          compatibilityFlags = ${JSON.stringify(settings.compatibility_flags)},
          bindings = [${bindings.join(", ")}])),
      ]);`,
  );
  const { default: workerd } = await import("workerd");
  const server = launch(workerd.default ?? workerd, ["serve", "config.capnp"], { cwd: folder });
  const url = `http://${address}`;
  await ready(server, "workerd answers", async () => (await fetch(`${url}/healthz`)).ok);
  return { ...server, url };
}
