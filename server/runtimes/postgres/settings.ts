// Turns libpq's parameters into the driver's options. The driver reads URLs too, but in its own way: it starts without
// TLS, takes a misspelt `sslmode` for a strict one, and sends the parameters that it does not know to the server.

import { existsSync, readFileSync } from "node:fs";
import type { ConnectionOptions } from "node:tls";
import type postgres from "postgres";
import { codeOf } from "../../../protocol/errors.ts";
import { integerIn, labelOf, oneOf, type Parameters, parametersOf, type Variables } from "./url.ts";

export interface Settings {
  options: postgres.Options<Record<string, postgres.PostgresType>>;
  /** To be tried in this order. */
  encryptions: Encryption[];
  passfile: string | undefined;
}

const DEFAULT_PORT = 5432;
const CONNECT_SECONDS = 10;
const KEEP_ALIVE_SECONDS = 60;
const SERVER_ROLES = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"] as const;
const TLS_VERSIONS = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"] as const;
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
  const options: Settings["options"] = {
    ...servers,
    database: parameters.dbname,
    user: parameters.user,
    password: parameters.password,
    connect_timeout: Math.max(0, integerIn(parameters, "connect_timeout") ?? CONNECT_SECONDS),
    keep_alive:
      integerIn(parameters, "keepalives") === 0 ? null : integerIn(parameters, "keepalives_idle") || KEEP_ALIVE_SECONDS,
    target_session_attrs: oneOf(parameters, "target_session_attrs", SERVER_ROLES),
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

/** Plain text; TLS if the server has it; or TLS. */
type Encryption = false | "prefer" | ConnectionOptions;

/** Where Debian, Red Hat, SUSE, and Alpine or macOS keep the authorities that they trust. */
const SYSTEM_ROOTS = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

type FileName = "sslrootcert" | "sslcrl" | "sslcert" | "sslkey";

/** The file that a parameter names, which must be there, or else libpq's default one, if that is. */
function fileOf(parameters: Parameters, name: FileName, usual: string, { HOME }: Variables): Buffer | undefined {
  const path = parameters[name] ?? (HOME && `${HOME}/.postgresql/${usual}`);
  if (!path || (!parameters[name] && !existsSync(path))) return undefined;
  try {
    return readFileSync(path);
  } catch (error) {
    // Without the path, since people put the key itself there by mistake.
    throw new Error(`the file that ${labelOf(name)} names cannot be read (${codeOf(error)}).`);
  }
}

/** Nothing where the system has no such file, which leaves the runtime's own list. */
function systemRoots({ SSL_CERT_FILE, NODE_EXTRA_CA_CERTS }: Variables): Buffer[] | undefined {
  const system = SSL_CERT_FILE || SYSTEM_ROOTS.find((path) => existsSync(path));
  if (!system) return undefined;
  const extra = NODE_EXTRA_CA_CERTS && existsSync(NODE_EXTRA_CA_CERTS) ? [NODE_EXTRA_CA_CERTS] : [];
  return [system, ...extra].map((path) => readFileSync(path));
}

function clientCertificate(parameters: Parameters, variables: Variables): ConnectionOptions {
  if (oneOf(parameters, "sslcertmode", ["allow", "disable"]) === "disable") return {};
  const cert = fileOf(parameters, "sslcert", "postgresql.crt", variables);
  if (!cert) return {};
  const key = fileOf(parameters, "sslkey", "postgresql.key", variables);
  if (!key) throw new Error(`its client certificate needs a key. Name that file in ${labelOf("sslkey")}.`);
  return { cert, key, passphrase: parameters.sslpassword };
}

/** What `sslmode` and its files mean: how to connect, and then how to connect if the server turns that down. */
function encryptionsOf(parameters: Parameters, variables: Variables): Encryption[] {
  const usesSystem = parameters.sslrootcert === "system";
  const mode =
    oneOf(parameters, "sslmode", ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]) ??
    (usesSystem ? "verify-full" : "prefer");
  // Anyone can get a certificate from a public authority, so it proves nothing without its name.
  if (usesSystem && mode !== "verify-full") throw new Error("sslrootcert=system needs sslmode=verify-full.");
  if (parameters.sslnegotiation === "direct" && ["disable", "allow", "prefer"].includes(mode))
    throw new Error("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full.");
  if (mode === "disable") return [false];

  const root = usesSystem ? undefined : fileOf(parameters, "sslrootcert", "root.crt", variables);
  if (mode === "verify-ca" && !root)
    throw new Error(
      `sslmode=verify-ca needs the authority's certificate. Name that file in ${labelOf("sslrootcert")}.`,
    );
  const tlsOptions: ConnectionOptions = {
    ...clientCertificate(parameters, variables),
    ca: root ?? (mode === "verify-full" ? systemRoots(variables) : undefined),
    crl: fileOf(parameters, "sslcrl", "root.crl", variables),
    minVersion: oneOf(parameters, "ssl_min_protocol_version", TLS_VERSIONS),
    maxVersion: oneOf(parameters, "ssl_max_protocol_version", TLS_VERSIONS),
  };
  // With `hostaddr`, `host` is only the name that the certificate must have.
  if (parameters.hostaddr && parameters.host) tlsOptions.servername = parameters.host;
  else if (oneOf(parameters, "sslsni", ["0", "1"]) === "0") tlsOptions.servername = "";
  const given = Object.entries(tlsOptions).filter(([, value]) => value !== undefined);
  const tls: ConnectionOptions = {
    ...Object.fromEntries(given),
    // In every mode, a root certificate that is there is used.
    rejectUnauthorized: mode === "verify-full" || root !== undefined,
    ...(mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
  if (mode === "allow") return [false, tls];
  if (mode === "prefer") return [given.length === 0 ? "prefer" : tls, false];
  return [tls];
}
