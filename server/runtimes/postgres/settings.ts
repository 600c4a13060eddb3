// Turns libpq's parameters into the driver's options. The driver reads URLs too, but in its own way: it starts without
// TLS, takes a misspelt `sslmode` for a strict one, and sends the parameters that it does not know to the server.

import { existsSync } from "node:fs";
import type postgres from "postgres";
import { integerIn, labelOf, oneOf, type Parameters, parametersOf, type Variables } from "./parameters.ts";
import { type Encryption, encryptionsOf } from "./tls.ts";

export interface Settings {
  options: postgres.Options<Record<string, postgres.PostgresType>>;
  /** To be tried in this order. */
  encryptions: Encryption[];
  passfile: string | undefined;
}

const DEFAULT_PORT = 5432;
const CONNECT_SECONDS = 10;
const KEEP_ALIVE_SECONDS = 60;
const SOCKET_FOLDERS = ["/var/run/postgresql", "/tmp"];

function serversOf(parameters: Parameters): { host: string[]; port: number[] } {
  const hosts = (parameters.hostaddr ?? parameters.host ?? "").split(",");
  const ports = (parameters.port ?? "").split(",").map((text) => Number(text || DEFAULT_PORT));
  if (!ports.every((port) => Number.isInteger(port) && port > 0 && port < 2 ** 16))
    throw new Error(`${labelOf("port")} must be a number from 1 to 65535.`);
  if (ports.length > 1 && ports.length !== hosts.length) throw new Error("it needs one port, or one for each host.");
  const port = hosts.map((_, index) => ports[index] ?? ports[0] ?? DEFAULT_PORT);
  const host = hosts.map(
    (name, index) =>
      name || (SOCKET_FOLDERS.find((folder) => existsSync(`${folder}/.s.PGSQL.${port[index]}`)) ?? "localhost"),
  );
  if (host.length > 1 && (parameters.hostaddr || host.some((name) => name.startsWith("/"))))
    throw new Error("a list of hosts cannot have a socket's folder or `hostaddr`. Give one host.");
  return { host, port };
}

export function settingsOf(url: string, variables: Variables): Settings {
  const parameters = parametersOf(url, variables);
  // These are accepted where they ask for what happens anyway.
  oneOf(parameters, "gssencmode", ["disable", "prefer"]);
  oneOf(parameters, "load_balance_hosts", ["disable"]);
  if (!/^(utf-?8|unicode|auto)$/i.test(parameters.client_encoding ?? "utf8"))
    throw new Error(`${labelOf("client_encoding")} must be UTF8.`);

  const servers = serversOf(parameters);
  const isSocket = servers.host.some((name) => name.startsWith("/"));
  const roles = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"] as const;
  const options: Settings["options"] = {
    ...servers,
    database: parameters.dbname,
    user: parameters.user,
    password: parameters.password,
    connect_timeout: Math.max(0, integerIn(parameters, "connect_timeout") ?? CONNECT_SECONDS),
    keep_alive:
      integerIn(parameters, "keepalives") === 0 ? null : integerIn(parameters, "keepalives_idle") || KEEP_ALIVE_SECONDS,
    target_session_attrs: oneOf(parameters, "target_session_attrs", [...roles]),
    channel_binding: oneOf(parameters, "channel_binding", ["disable", "prefer", "require"]),
    require_auth: parameters.require_auth,
    sslnegotiation: oneOf(parameters, "sslnegotiation", ["postgres", "direct"]),
    connection: {
      application_name: parameters.application_name ?? parameters.fallback_application_name ?? "warmstart",
      ...(parameters.options && { options: parameters.options }),
    },
  };
  // Postgres has no TLS on a Unix socket, and libpq asks for none there.
  const encryptions = isSocket ? [false as const] : encryptionsOf(parameters, variables);
  return { options, encryptions, passfile: parameters.passfile };
}
