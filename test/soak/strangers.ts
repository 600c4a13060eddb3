// Unknown keys and stalled connections at the cluster's own API processes, beside workers that have to start.

import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { range } from "../../protocol/batches.ts";
import type { Member } from "./cluster.ts";
import { startByEveryRoute } from "./cold-starts.ts";
import { Violation } from "./ledger.ts";
import type { Stage } from "./stage.ts";

/** For each process. */
const FLOOD = { atOnce: 8, rounds: 40 };
const STALLED = 60;
const RESOLVE = "/v1/endpoints/-/resolve";
/** Each stops where it is: before its request, in its head, and in its body. */
const BEGINNINGS = [
  "",
  `POST ${RESOLVE} HTTP/1.1\r\nhost: soak\r\n`,
  `POST ${RESOLVE} HTTP/1.1\r\nhost: soak\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{`,
];

async function stall({ url }: Member, beginning: string): Promise<Socket> {
  const socket = connect({ host: "127.0.0.1", port: Number(new URL(url).port) });
  await once(socket, "connect");
  socket.on("error", () => {}).write(beginning);
  return socket;
}

async function flood({ dice, warmActor, seen }: Stage, { url }: Member): Promise<void> {
  const { key } = warmActor.own.worker;
  for (let round = 0; round < FLOOD.rounds; round++) {
    // In the shape of a real key, so that it has to be looked up.
    const unknown = key.slice(0, -9) + dice.between(1e8, 1e9 - 1);
    const headers = { authorization: `Bearer ${unknown}`, "content-type": "application/json" };
    const reply = await (dice.oneIn(3)
      ? fetch(`${url}/hub/api/whoami-v2`, { headers })
      : fetch(url + RESOLVE, { method: "POST", headers, body: "{}" }));
    const text = await reply.text();
    if (![401, 429].includes(reply.status)) throw new Violation(`An unknown key got ${reply.status}: ${text}`);
    seen.strangersRefused++;
  }
}

export async function strangers(stage: Stage): Promise<void> {
  const { cluster, dice, warmActor: actor, seen } = stage;
  const besiege = async (api: Member): Promise<void> => {
    const sockets = await Promise.all(range(0, STALLED).map(() => stall(api, dice.pick(BEGINNINGS))));
    seen.stalledConnections += sockets.length;
    let isOver = false;
    const startWorkers = async (): Promise<void> => {
      while (!isOver) await startByEveryRoute({ actor, of: actor.own, api, key: actor.own.worker });
    };
    const flooded = Promise.all(range(0, FLOOD.atOnce).map(() => flood(stage, api))).finally(() => {
      isOver = true;
    });
    await Promise.all([flooded, startWorkers()]).finally(() => sockets.map((socket) => socket.destroy()));
  };
  await Promise.all(cluster.apis.map(besiege));
}
