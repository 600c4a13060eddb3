// Bounds a server's connections in time, number and memory. Nothing here goes by address, since workers share theirs
// with strangers behind a NAT or a proxy.

import { readFile } from "node:fs/promises";
import type { Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { ignoring } from "../../../protocol/errors.ts";
import { sum } from "../../../protocol/quantities.ts";
import type { DropReason, Traffic } from "../../core/memory/memory.ts";
import { Connection } from "./connection.ts";

/** At some tens of kilobytes each. */
const MOST_CONNECTIONS = 16_384;
/** Each may need another descriptor for a store, and the database and the jobs need theirs. */
const SHARE_OF_OPEN_FILES = 0.4;
/** This share of the connections is kept for those that have yet to show a key, or no new worker could get in. */
const NEWCOMERS_SHARE = 1 / 8;
/** Waiting followers are never dropped to make room, so they get no more than this share. */
export const FOLLOWERS_SHARE = 3 / 4;
/** Requests that are sent ahead on one connection. Each is held in memory until its turn. */
const MOST_PIPELINED = 32;

export const SWEEP_MS = 1000;
/** A slow reader can seem idle for a few seconds, since the kernel asks for more only when its buffer has emptied. */
const STALLED_MS = 10_000;

/** The memory that each kind of waiting connection may hold together. */
const BUDGETS: { bytes: number; covers(connection: Connection): boolean }[] = [
  { bytes: 32 * 2 ** 20, covers: ({ isTrusted }) => !isTrusted },
  { bytes: 256 * 2 ** 20, covers: ({ waitedMs }) => waitedMs >= STALLED_MS },
  { bytes: 2 ** 30, covers: ({ waitedMs }) => waitedMs > 0 },
];

/** Only Linux tells the limit on open files. Node has raised it as far as it may. */
export async function mostConnections(): Promise<number> {
  const limits = await readFile("/proc/self/limits", "utf8").catch(ignoring("ENOENT", "EACCES"));
  const openFiles = Number(/^Max open files +(\d+)/m.exec(limits ?? "")?.[1] ?? Number.POSITIVE_INFINITY);
  return Math.min(MOST_CONNECTIONS, Math.floor(openFiles * SHARE_OF_OPEN_FILES));
}

export class Clients {
  readonly #all = new Map<Socket, Connection>();
  /** Those that have shown no key, from the one whose last request is the oldest. */
  readonly #strangers = new Set<Connection>();

  constructor(
    server: Server,
    private readonly most: number,
    private readonly traffic: Traffic,
  ) {
    server.on("connection", (socket: Socket) => this.#accept(socket));
    const sweeping = setInterval(() => this.sweep(), SWEEP_MS).unref();
    server.once("close", () => clearInterval(sweeping));
  }

  get connections(): Connection[] {
    return [...this.#all.values()];
  }

  /**
   * Calls `answer` once the connection's earlier replies have left. Node would start all pipelined requests at once,
   * and keep their replies in memory.
   */
  inTurn(reply: ServerResponse, answer: (connection: Connection) => void): void {
    const connection = this.#all.get(reply.req.socket);
    if (!connection) return;
    const ahead = connection.replies.at(-1);
    connection.add(reply);
    if (this.#strangers.delete(connection)) this.#strangers.add(connection);
    if (connection.replies.length > MOST_PIPELINED) this.#drop(connection, "pipelining");
    else if (ahead) ahead.once("close", () => connection.socket.writable && answer(connection));
    else answer(connection);
  }

  /** Notes that the request which is being answered on this socket has shown a valid key. */
  trust(socket: Socket): void {
    const connection = this.#all.get(socket);
    if (!connection) return;
    connection.isTrusted = connection.isRequestTrusted = true;
    this.#strangers.delete(connection);
  }

  /** Time is counted in sweeps, so a pause of the process is not held against its clients. */
  sweep(): void {
    const holding: Connection[] = [];
    for (const connection of this.#all.values()) {
      connection.look(SWEEP_MS);
      if (connection.isOverdue) this.#drop(connection, "stalled");
      else if (connection.heldBytes > 0) holding.push(connection);
    }
    for (const { bytes, covers } of BUDGETS)
      this.#keepWithin(
        bytes,
        holding.filter((each) => covers(each) && this.#all.has(each.socket)),
      );
  }

  /** Drops those that have held the most for the longest. */
  #keepWithin(bytes: number, connections: Connection[]): void {
    let excess = sum(connections, ({ heldBytes }) => heldBytes) - bytes;
    if (excess <= 0) return;
    const cost = ({ heldBytes, waitedMs }: Connection): number => heldBytes * (waitedMs + SWEEP_MS);
    for (const connection of connections.sort((a, b) => cost(b) - cost(a))) {
      if (excess <= 0) return;
      excess -= connection.heldBytes;
      this.#drop(connection, "memory");
    }
  }

  #accept(socket: Socket): void {
    const connection = new Connection(socket);
    this.#all.set(socket, connection);
    this.#strangers.add(connection);
    socket.once("close", () => this.#forget(connection));
    if (this.#all.size <= this.most) return;
    const [oldest = connection] = this.#strangers;
    const hasTheirShare = this.#strangers.size > this.most * NEWCOMERS_SHARE;
    this.#drop(hasTheirShare ? oldest : (this.#longestUnused() ?? oldest), "crowded");
  }

  /** Among those that have shown a key. One whose request is moving is never chosen. */
  #longestUnused(): Connection | undefined {
    let longest: Connection | undefined;
    for (const each of this.#all.values()) {
      const isUnused = each.isTrusted && (each.replies.length === 0 || each.waitedMs >= STALLED_MS);
      if (isUnused && each.waitedMs > (longest?.waitedMs ?? -1)) longest = each;
    }
    return longest;
  }

  #drop(connection: Connection, reason: DropReason): void {
    this.traffic.dropped[reason]++;
    this.#forget(connection);
    // Connections that came together fall due together, and closing a thousand at once would hold up every request.
    if (reason === "stalled") setTimeout(() => connection.drop(), Math.random() * SWEEP_MS).unref();
    else connection.drop();
  }

  #forget(connection: Connection): void {
    this.#all.delete(connection.socket);
    this.#strangers.delete(connection);
  }
}
