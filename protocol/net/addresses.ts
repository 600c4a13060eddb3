// Chooses among a host's addresses. Node's own way sends every connection to the first, and drops an attempt after
// 250 ms, which is less than a far link's round trip.

import type { LookupAddress } from "node:dns";
import net from "node:net";

/** After this long the next address is tried as well, as in RFC 8305. The earlier attempts go on. */
const HEAD_START_MS = 250;
/** How long an address that did not answer is tried only after the others. */
const AVOID_MS = 60_000;
/** S3 answers with new addresses all the time, so a long-lived process must forget some. */
const MOST_REMEMBERED = 1000;

const turns = new Map<string, number>();
const avoidedUntil = new Map<string, number>();

function remember(map: Map<string, number>, key: string, value: number): void {
  if (map.size >= MOST_REMEMBERED) map.clear();
  map.set(key, value);
}

function resolve(host: string, lookup?: net.LookupFunction): Promise<LookupAddress[]> {
  // Loaded here, so that a command which needs no name does not pay for it.
  const dns = process.getBuiltinModule("node:dns");
  return new Promise((done, fail) =>
    (lookup ?? dns.lookup)(host, { all: true, hints: dns.ADDRCONFIG }, (error, found) =>
      error ? fail(error) : done(found as LookupAddress[]),
    ),
  );
}

/**
 * The order in which one connection tries a host's addresses. Those of the family that the system prefers take turns at
 * being first, since one address of a store gives only so much. The families alternate, in case one has no route.
 */
function inTurn(host: string, port: number, found: LookupAddress[]): string[] {
  // The first turn is random, so that threads and workers do not all begin with one address.
  const turn = turns.get(`${host} ${port}`) ?? Math.floor(Math.random() * 2 ** 16);
  remember(turns, `${host} ${port}`, turn + 1);
  const isAvoided = ({ address }: LookupAddress): boolean => (avoidedUntil.get(`${address} ${port}`) ?? 0) > Date.now();
  const ordered = (group: LookupAddress[]): string[] =>
    [...new Set(group.map(({ family }) => family))]
      .flatMap((family) => {
        // Sorted, because a resolver that rotates its answers could undo the turns.
        const addresses = [...new Set(group.flatMap((one) => (one.family === family ? [one.address] : [])))].sort();
        return addresses.map((address, index) => ({ address, place: (index + turn) % addresses.length }));
      })
      .sort((a, b) => a.place - b.place)
      .map(({ address }) => address);
  return [...ordered(found.filter((one) => !isAvoided(one))), ...ordered(found.filter(isAvoided))];
}

/** Gives the first socket to connect, of those that `connect` makes for a host's addresses. */
export async function connectToAny(
  { host, port, lookup }: { host: string; port: number; lookup?: net.LookupFunction },
  connect: (address: string) => net.Socket,
  signal: AbortSignal,
): Promise<net.Socket> {
  signal.throwIfAborted();
  const attempts = new Map<net.Socket, string>();
  let winner: net.Socket | undefined;
  let timer: NodeJS.Timeout | undefined;
  const avoid = (address: string): void => remember(avoidedUntil, `${address} ${port}`, Date.now() + AVOID_MS);
  try {
    return await new Promise<net.Socket>((done, fail) => {
      let failure: NodeJS.ErrnoException = new Error(`${host} has no address`);
      const tryNext = (untried: string[]): void => {
        clearTimeout(timer);
        if (winner || signal.aborted) return;
        const address = untried.shift();
        if (address === undefined) {
          if (attempts.size === 0) fail(failure);
          return;
        }
        const socket = connect(address);
        attempts.set(socket, address);
        if (untried.length > 0) timer = setTimeout(tryNext, HEAD_START_MS, untried);
        const onError = (error: Error): void => {
          attempts.delete(socket);
          avoid(address);
          // A refusal says more than the lack of a route for the other family.
          if (failure.code !== "ECONNREFUSED") failure = error;
          tryNext(untried);
        };
        socket.once("error", onError).once("connect", () => {
          winner ??= socket.off("error", onError);
          // An address that was tried earlier and has still not answered is slow, or unreachable.
          const sockets = [...attempts.keys()];
          for (const earlier of [...attempts.values()].slice(0, sockets.indexOf(winner))) avoid(earlier);
          done(winner);
        });
      };
      signal.addEventListener("abort", () => fail(signal.reason));
      if (net.isIP(host)) tryNext([host]);
      else
        resolve(host, lookup)
          .then((found) => tryNext(inTurn(host, port, found)))
          .catch(fail);
    });
  } finally {
    clearTimeout(timer);
    for (const socket of attempts.keys()) if (socket !== winner) socket.destroy();
  }
}
