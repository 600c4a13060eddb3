import { join } from "node:path";
import { writeSampleModel } from "../../client/cli/sample-model.ts";
import type { PublishResult } from "../../client/library/publish/publish.ts";
import { createBucket } from "../../test/support/servers.ts";
import { asTimes, atMost, type Contestant, type Finding, race, type Settings, seconds } from "./measure.ts";
import type { Rig } from "./rig.ts";

export async function publishOnLoopback(rig: Rig, { mib, runs, allPeers }: Settings): Promise<Finding[]> {
  const source = join(rig.folder, "model");
  await writeSampleModel(source, { mib, shards: 4 });
  const bucket = await createBucket(rig.minio);
  const peer =
    (name: "s5cmd" | "rclone", args: string[]): Contestant =>
    () =>
      seconds(() => rig.peer(name, rig.minio, args)).finally(() => rig.emptyBucket(bucket));
  const rclone = ["copy", "--quiet", "--ignore-checksum", "--s3-disable-checksum", source, `s3:${bucket}`];
  let bytesSentAgain = 0;

  const time = await race("Publish on loopback, seconds", runs, {
    // A new installation each time, or there would be nothing to send.
    warmstart: async () => {
      const service = await rig.serve();
      const publish = (): Promise<PublishResult> => service.cli(["publish", source, "model"]);
      const first = await seconds(publish);
      bytesSentAgain += (await publish()).bytesUploaded;
      await service.process.stop();
      await rig.emptyBucket(service.buckets[0] ?? "");
      return first;
    },
    s5cmd: peer("s5cmd", ["cp", `${source}/*`, `s3://${bucket}/`]),
    ...(allPeers && {
      "s5cmd tuned": peer("s5cmd", ["cp", "-c", "16", "-p", "8", `${source}/*`, `s3://${bucket}/`]),
      rclone: peer("rclone", rclone),
      "rclone tuned": peer("rclone", [...rclone, "--s3-upload-concurrency=8", "--s3-chunk-size=16M"]),
    }),
  });
  return [
    atMost("publish on loopback, to s5cmd's time", time("warmstart") / time("s5cmd"), 1.5, asTimes),
    atMost("the same again, bytes sent", bytesSentAgain, 0, String),
  ];
}
