/** Every way in which Warmstart says no. The last five arise only in a client. */
export const ERRORS = {
  invalid: { status: 400, title: "Invalid request" },
  bad_source: { status: 400, title: "Cannot be published" },
  part_too_small: { status: 400, title: "A part is too small for the store" },
  unauthorized: { status: 401, title: "Key not accepted" },
  forbidden: { status: 403, title: "Not allowed" },
  not_found: { status: 404, title: "Not found" },
  no_such_volume: { status: 404, title: "No such volume" },
  no_such_upload: { status: 404, title: "No such upload" },
  conflict: { status: 409, title: "Conflict" },
  tag_moved: { status: 409, title: "The tag has moved" },
  in_use: { status: 409, title: "In use" },
  no_good_copy: { status: 409, title: "No good copy" },
  out_of_reach: { status: 409, title: "Not readable from this region" },
  bucket_refused: { status: 409, title: "The user's bucket refused" },
  gone: { status: 410, title: "Gone" },
  precondition_failed: { status: 412, title: "The condition fails" },
  too_large: { status: 413, title: "Request too large" },
  bad_range: { status: 416, title: "Range not satisfiable" },
  bad_field: { status: 422, title: "Invalid field" },
  bucket_failed: { status: 424, title: "The user's bucket cannot be used" },
  headers_too_large: { status: 431, title: "Headers too large" },
  rate_limited: { status: 429, title: "Too many requests" },
  volume_full: { status: 507, title: "The volume is full" },
  unavailable: { status: 503, title: "Unavailable" },
  internal: { status: 500, title: "Internal error" },
  bad_configuration: { status: 500, title: "Bad configuration" },

  wrong_call: { status: 400, title: "The command was called wrongly" },
  checks_failed: { status: 500, title: "The command found something wrong" },
  transfer_failed: { status: 502, title: "Transfer failed" },
  disk_full: { status: 507, title: "Not enough disk space" },
  rollout_failed: { status: 409, title: "Rollout did not finish" },
} as const;

export type ErrorCode = keyof typeof ERRORS;

/** An error as HTTP carries it, in `application/problem+json`. */
export interface Problem {
  title: string;
  status: number;
  detail: string;
  code: ErrorCode;
  hint?: string;
  field?: string;
  done?: Record<string, unknown>;
}

/** An error meant for a person: the message says what failed, and the hint what to do. */
export class WarmstartError extends Error {
  override readonly name = "WarmstartError";
  /** The field of the request that is wrong, for a form to mark. */
  declare field?: string;
  /** What was done before the failure and stays done, such as the `version` of a publish whose tag did not move. */
  declare done?: Record<string, unknown>;

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly hint?: string,
  ) {
    super(message);
  }

  about(field: string | undefined): this {
    if (field) this.field ??= field;
    return this;
  }

  after(done: object | undefined): this {
    if (done) this.done = { ...done, ...this.done };
    return this;
  }

  toProblem(): Problem {
    return {
      ...ERRORS[this.code],
      detail: this.message,
      code: this.code,
      hint: this.hint,
      field: this.field,
      done: this.done,
    };
  }
}

/** An error that anyone can cause at any rate. It has no stack trace, which would be the dearest part of answering. */
export class Refusal extends WarmstartError {
  constructor(code: ErrorCode, message: string, hint?: string) {
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(code, message, hint);
    Error.stackTraceLimit = stackTraceLimit;
  }
}

/** More than a person reads of one value, and little enough for a header. */
const MOST_QUOTED = 1200;

/** For text from outside that goes into a message. Both ends are kept, since either may hold the point. */
export function abridged(text: string): string {
  if (text.length <= MOST_QUOTED) return text;
  return `${text.slice(0, MOST_QUOTED / 2)} ... ${text.slice(-MOST_QUOTED / 2)}`.toWellFormed();
}

/** The innermost cause of an error. Wrappers, such as the query builder's, quote values that a log must not hold. */
function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause instanceof Error ? rootCause(error.cause) : error;
}

/** The `code` of a system, database or Warmstart error. */
export function codeOf(error: unknown): string | undefined {
  const cause = rootCause(error);
  return cause instanceof Object && "code" in cause && typeof cause.code === "string" ? cause.code : undefined;
}

/** What went wrong, in words that are safe to print and log: URLs lose their signatures and passwords. */
export function messageOf(error: unknown): string {
  const cause = rootCause(error);
  const text = cause instanceof Error ? cause.message || codeOf(cause) || cause.name : String(cause);
  return text.replace(/(https?:\/\/[^\s?]+)\?\S+/g, "$1").replace(/(:\/\/)[^\s/@]+@/g, "$1");
}

/** For a call whose failure only means that there is no value. */
export function tryOrUndefined<T>(call: () => T): T | undefined {
  try {
    return call();
  } catch {
    return undefined;
  }
}

/** Runs the check of one field of a request, so that its error names the field. */
export function inField<T>(field: string, check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw error instanceof WarmstartError ? error.about(field) : error;
  }
}

/** For `.catch()`: turns the named system errors into `undefined`, and passes on the rest. */
export function ignoring(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!codes.includes(codeOf(error) ?? "")) throw error;
    return undefined;
  };
}

/** Said by the command line, which can see a session token, and by the service, which can see an STS key's id. */
export function temporaryCredentials(): WarmstartError {
  const hint =
    "They expire, and the volume would stop working. Use a long-lived access key, with no AWS_SESSION_TOKEN.";
  return new WarmstartError("invalid", "These are temporary credentials.", hint);
}

export function badSource(message: string, hint?: string): WarmstartError {
  return new WarmstartError("bad_source", message, hint);
}
