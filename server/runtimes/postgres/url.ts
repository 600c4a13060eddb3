// Reads a connection URL as libpq does. No error here repeats a part of it that could be a piece of the password.

export type Variables = Record<string, string | undefined>;

/** libpq's parameters, each with the variable that gives its default. */
const VARIABLE_OF = {
  host: "PGHOST",
  hostaddr: "PGHOSTADDR",
  port: "PGPORT",
  dbname: "PGDATABASE",
  user: "PGUSER",
  password: "PGPASSWORD",
  passfile: "PGPASSFILE",
  service: "PGSERVICE",
  options: "PGOPTIONS",
  application_name: "PGAPPNAME",
  fallback_application_name: "",
  client_encoding: "PGCLIENTENCODING",
  connect_timeout: "PGCONNECT_TIMEOUT",
  target_session_attrs: "PGTARGETSESSIONATTRS",
  load_balance_hosts: "PGLOADBALANCEHOSTS",
  channel_binding: "PGCHANNELBINDING",
  require_auth: "PGREQUIREAUTH",
  requirepeer: "PGREQUIREPEER",
  gssencmode: "PGGSSENCMODE",
  sslmode: "PGSSLMODE",
  sslnegotiation: "PGSSLNEGOTIATION",
  sslrootcert: "PGSSLROOTCERT",
  sslcrl: "PGSSLCRL",
  sslcrldir: "PGSSLCRLDIR",
  sslcert: "PGSSLCERT",
  sslkey: "PGSSLKEY",
  sslpassword: "",
  sslcertmode: "PGSSLCERTMODE",
  sslsni: "PGSSLSNI",
  ssl_min_protocol_version: "PGSSLMINPROTOCOLVERSION",
  ssl_max_protocol_version: "PGSSLMAXPROTOCOLVERSION",
  keepalives: "",
  keepalives_idle: "",
  // libpq too ignores these where the system cannot do them.
  keepalives_interval: "",
  keepalives_count: "",
  tcp_user_timeout: "",
  sslcompression: "",
} as const;

type Name = keyof typeof VARIABLE_OF;
export type Parameters = Partial<Record<Name, string>>;

const UNSUPPORTED: Name[] = ["service", "requirepeer", "sslcrldir"];
/** Not a web URL: it may list several hosts or none, and a password may hold `?`, `#` or `@`. */
const URL_PARTS = /^postgres(?:ql)?:\/\/(?:([^/@]*(?:@[^/?@]*)*)@)?([^/?]*)(?:\/([^?@]*))?(?:\?(.*))?$/s;
const HOST_AND_PORT = /^(?:\[([^\]]+)\]|([^:]*))(?::(\d*))?$/;

function malformed(): Error {
  return new Error("it is not a well-formed URL. Percent-encode any / or % in its password, as %2F and %25.");
}

function decode(text = ""): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw malformed();
  }
}

function inQuery(query: string): Parameters {
  const given: Parameters = {};
  for (const pair of query.split("&").filter(Boolean)) {
    const [, name, value] = /^(\w+)=(.*)$/s.exec(pair) ?? [];
    if (name === undefined) throw malformed();
    if (pair === "ssl=true" || pair === "requiressl=1") given.sslmode = "require";
    else if (Object.hasOwn(VARIABLE_OF, name)) given[name as Name] = decode(value);
    else throw query.includes("@") ? malformed() : new Error(`its parameter "${name}" is not known. Remove it.`);
  }
  return given;
}

function inUrl(url: string): Parameters {
  if (!/^postgres(ql)?:\/\//.test(url)) throw new Error("it does not start with postgres://");
  const parts = URL_PARTS.exec(url);
  if (!parts) throw malformed();
  const [, login = "", authority = "", dbname, query = ""] = parts;
  const [user, ...password] = login.split(":");
  const servers = authority.split(",").map((server) => {
    const [whole, bracketed, plain, port = ""] = HOST_AND_PORT.exec(server) ?? [];
    if (whole === undefined) throw malformed();
    return { host: decode(bracketed ?? plain), port };
  });
  return {
    user: decode(user),
    password: decode(password.join(":")),
    host: servers.map(({ host }) => host).join(),
    port: servers.map(({ port }) => port).join(),
    dbname: decode(dbname),
    ...inQuery(query),
  };
}

/** What the URL says, and what the PG* variables say where it is silent. */
export function parametersOf(url: string, variables: Variables): Parameters {
  const parameters = inUrl(url);
  for (const [name, variable] of Object.entries(VARIABLE_OF) as [Name, string][])
    parameters[name] = parameters[name] || variables[variable] || undefined;
  if (variables.PGREQUIRESSL === "1") parameters.sslmode ??= "require";
  const unsupported = UNSUPPORTED.find((name) => parameters[name]);
  if (unsupported) throw new Error(`${labelOf(unsupported)} is not supported. Remove it.`);
  return parameters;
}

export function labelOf(name: Name): string {
  return VARIABLE_OF[name] ? `${name} (or ${VARIABLE_OF[name]})` : name;
}

export function oneOf<const T extends string>(given: Parameters, name: Name, choices: readonly T[]): T | undefined {
  const choice = choices.find((choice) => choice === given[name]);
  if (choice !== given[name]) throw new Error(`${labelOf(name)} must be one of: ${choices.join(", ")}.`);
  return choice;
}

export function integerIn(parameters: Parameters, name: Name): number | undefined {
  const text = parameters[name];
  if (text === undefined) return undefined;
  if (!/^-?\d{1,6}$/.test(text)) throw new Error(`${labelOf(name)} must be a whole number of up to six digits.`);
  return Number(text);
}
