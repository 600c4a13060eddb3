import { describe, expect, test } from "vitest";
import { sleep } from "../../protocol/waiting.ts";
import { contentsOf, folderWith, fresh, MIB, seeded } from "../support/files.ts";
import { PULLERS } from "../support/pullers.ts";
import { useService } from "../support/service.ts";

/** Sets a process's clock wrong by some hours. */
const wrongClock = (hours) => ({
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(
    `const Real = Date; const now = () => Real.now() + ${hours} * 3600e3;
     globalThis.Date = class extends Real { constructor(...args) { super(...(args.length ? args : [now()])); } static now = now; };`,
  )}`,
});

describe.each([["TypeScript", "plain HTTP", false, 30], ...PULLERS.map((puller) => [puller, "TLS", true, -30])])(
  "when URLs expire in mid-transfer, for %s over %s",
  (puller, _, tls, hours) => {
    const service = useService({ tls, puller, policy: { url_lifetime: "3s" } });
    const refused = () => service.proxies.global.requests.filter(({ status }) => status === 403).length;

    test("a pull gets new ones from the same release, whatever its clock says", async () => {
      const { name, source, dir, release } = await service.deployed({
        "weights.bin": seeded(fresh("weights"), 9 * MIB),
      });
      let moved;
      const moveOn = async () => {
        moved ??= service.client.publish(folderWith({ "weights.bin": "a newer version" }), name);
        await Promise.all([moved, sleep(4200)]);
      };
      // All the first reads are held, so that none is taken over before its URL has expired.
      const heldUntil = Date.now() + 5000;
      service.proxies.global.onReads(() => (Date.now() < heldUntil ? { before: moveOn } : undefined));
      expect(await service.cli.json(["pull", dir, "--endpoint", name], { env: wrongClock(hours) })).toMatchObject({
        release,
      });
      expect(refused()).toBeGreaterThan(0);
      expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    });

    test("a publish gets new ones, whatever its clock says", async () => {
      const source = folderWith({ "weights.bin": seeded(fresh("weights"), 17 * MIB) });
      service.proxies.global.onUploads((_, count) => (count === 1 ? { before: () => sleep(4200) } : undefined));
      const published = await service.cli.json(["publish", source, fresh("model")], { env: wrongClock(hours) });
      expect(published.bytesUploaded).toBe(17 * MIB);
      expect(service.proxies.global.requests.filter(({ isSigned }) => isSigned).length).toBeGreaterThan(3);
    });
  },
);
