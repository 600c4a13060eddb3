import { generateKeyPairSync } from "node:crypto";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import { describe, expect, test } from "vitest";
import { folderWith, fresh, pathsIn, scratch } from "../support/files.ts";
import { startHub } from "../support/hub.ts";
import { publishByBoth } from "../support/publishers.ts";
import { ownService, useService } from "../support/service.ts";

const pair = generateKeyPairSync("ed25519");
const PRIVATE = pair.privateKey.export({ type: "pkcs8", format: "pem" });
const OPENSSH = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEA\n-----END OPENSSH PRIVATE KEY-----\n";

const HARMLESS = {
  "config.json": "{}",
  "environment.yml": "name: x",
  "keys/id_rsa.pub": "ssh-rsa AAAA",
  "keys/public.pem": pair.publicKey.export({ type: "spki", format: "pem" }),
  "lib/certifi/cacert.pem": rootCertificates.slice(0, 3).join("\n"),
  "lib/database/models.py": "",
  "lib/parse.py": 'HEADER = "-----BEGIN OPENSSH PRIVATE KEY-----"',
  "lib/stores/index.js": "",
};
const SECRET = {
  ".env": "A=1",
  ".netrc": "machine x",
  ".git-credentials": "https://x",
  ".aws/credentials": "[default]",
  "a/b/.env.production": "A=2",
  "a/.npmrc": "token",
  "a/.pypirc": "token",
  "a/.ssh/config": "Host x",
  "keys/id_ed25519": "by its name",
  "keys/deploy": OPENSSH,
  "lib/server.pem": PRIVATE,
  "state/operator.key": "k",
  "state/database/PG_VERSION": "17",
  "state/stores/global/object": "x",
};
const FILES = { ...HARMLESS, ...SECRET };
const KEPT = Object.keys(HARMLESS).sort();
const SAID =
  ".aws, .env, .git-credentials, .netrc, a/.npmrc, a/.pypirc, a/.ssh, a/b/.env.production, keys/deploy, keys/id_ed25519, lib/server.pem, state.";

async function shipped(service, source, options) {
  const [model, dir] = [fresh("model"), scratch()];
  const { notes } = await publishByBoth(service, source, model, options);
  await service.client.pull(dir, { model });
  return { paths: pathsIn(dir), said: notes.join("\n") };
}

async function expectRules(service, source, options) {
  const plain = await shipped(service, source, { ...options, force: true });
  expect(plain.paths).toEqual(KEPT);
  expect(plain.said).toContain(`Left out, as credentials: ${SAID}`);
  const broad = ["*", "**/*", ".*", "*.pem", "a", "keys/*"];
  expect((await shipped(service, source, { ...options, include: broad })).paths).toEqual(KEPT);
  const include = ["*", ".env.*", "keys/deploy", ".aws", "a/.ssh/config"];
  expect((await shipped(service, source, { ...options, include })).paths).toEqual(
    [...KEPT, "a/b/.env.production", "keys/deploy", ".aws/credentials", "a/.ssh/config"].sort(),
  );
}

describe("credentials are left out, and said so, unless an --include names them", () => {
  const service = useService();

  test("in a folder", () => expectRules(service, folderWith(FILES)));

  test("in a pack", () => expectRules(service, folderWith(FILES), { pack: ["."] }));

  test("on a volume, to which a copy takes everything", async () => {
    const copied = await service.client.copy(folderWith(FILES), "vol://global/run", { recursive: true });
    expect(copied.files).toBe(Object.keys(FILES).length);
    await expectRules(service, "vol://global/run");
  });

  test("behind links", async () => {
    const home = folderWith({ ...FILES, "model/config.json": "{}", plain: "A=3" });
    symlinkSync("plain", join(home, ".env.local"));
    const targets = [".env", ".env.local", ".aws", ".aws/credentials", "keys/deploy", "state", "state/stores"];
    for (const [at, target] of targets.entries()) symlinkSync(`../${target}`, join(home, `model/link-${at}`));
    symlinkSync("../environment.yml", join(home, "model/fine"));
    symlinkSync("nowhere", join(home, "model/.env"));
    const { paths, said } = await shipped(service, join(home, "model"));
    expect(paths).toEqual(["config.json", "fine"]);
    expect(said).toContain(`.env, ${targets.map((_, at) => `link-${at}`).join(", ")}.`);
    expect((await shipped(service, join(home, "model"), { include: ["link-0"] })).paths).toEqual(["link-0"]);
  });

  test("when they are all that there is", async () => {
    const home = folderWith(SECRET);
    for (const source of [home, join(home, "state"), join(home, ".env"), join(home, "keys/deploy")])
      await expect(publishByBoth(service, source, "none")).rejects.toThrow("apart from credentials such as");
  });

  test("in a packed virtual environment that is called .env", async () => {
    const source = folderWith({ ".env/pyvenv.cfg": "home = /usr", ".env/lib/.netrc": "machine x" });
    expect((await shipped(service, source, { pack: [".env"] })).paths).toEqual([".env/pyvenv.cfg"]);
  });

  test("in advice", async () => {
    const source = folderWith({ ...FILES, "lib/pyvenv.cfg": "home = /usr" });
    const local = (await service.cli.json(["advise", source])).filter(({ place }) => place === "local");
    expect(
      `${local
        .map(({ path }) => path)
        .sort()
        .join(", ")}.`,
    ).toBe(SAID);
  });
});

test("an import from the Hub leaves credentials out in the same way", async () => {
  const hub = await startHub(FILES);
  await expectRules(await ownService({ policy: { hub_url: hub.url, allow_private_buckets: true } }), "hf://acme/repo");
});
