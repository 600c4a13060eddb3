import { existsSync } from "node:fs";
import { findChromium, findProgram, PYTHON_ENVIRONMENTS } from "../../tools/find-program.mjs";

export const has = {
  postgres: findProgram("postgres") !== undefined,
  minio: findProgram("minio") !== undefined,
  weed: findProgram("weed") !== undefined,
  nginx: findProgram("nginx") !== undefined,
  aws2: findProgram("aws2") !== undefined,
  llama: findProgram("llama") !== undefined,
  pgbouncer: findProgram("pgbouncer") !== undefined,
  chromium: findChromium() !== undefined,
  clients: existsSync(`${PYTHON_ENVIRONMENTS.clients}/requirements.txt`) && ["s5cmd", "rclone"].every(findProgram),
};

const SHELLS = ["bash", "zsh", "fish"];
export const shells = SHELLS.filter(findProgram);

export const hasServers = has.postgres && has.minio;

/** The tests in test/servers and test/model have no meaning on the embedded parts. The others use real servers where there are any. */
export const filesLeftOut = [
  ...(hasServers ? [] : ["test/servers/**", "test/model/**"]),
  ...(has.clients ? [] : ["test/clients/**"]),
  ...(has.nginx ? [] : ["test/clients/proxy.test.ts"]),
  ...(has.llama && has.minio ? [] : ["test/clients/llama-cpp.test.ts"]),
  ...(has.pgbouncer ? [] : ["test/servers/pooler.test.ts"]),
  ...(has.chromium ? [] : ["test/console/**"]),
  ...(hasServers ? [] : ["test/console/servers.test.ts"]),
];

export const suitesLeftOut = [
  ...(hasServers
    ? []
    : [
        "the black-box suite on Node with Postgres and MinIO, and on workerd",
        "test/servers",
        "test/model",
        "test/console/servers",
      ]),
  ...(has.minio ? [] : ["the store contract on MinIO"]),
  ...(has.weed ? [] : ["the store contract on SeaweedFS"]),
  ...(has.clients ? [] : ["test/clients"]),
  ...(has.aws2 ? [] : ["AWS CLI 2"]),
  ...(has.llama && has.minio ? [] : ["llama.cpp"]),
  ...(has.nginx ? [] : ["the service behind nginx"]),
  ...(has.pgbouncer ? [] : ["the service behind PgBouncer"]),
  ...(has.chromium ? [] : ["test/console, which needs Chromium (see docs/development.md)"]),
  ...SHELLS.filter((shell) => !shells.includes(shell)).map((shell) => `completion in ${shell}`),
];
