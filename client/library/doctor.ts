import { inParallel } from "../../protocol/batches.ts";
import { CHECK_MS, Checklist, failed, judgeClock, ok, type Verdict } from "../../protocol/diagnoses.ts";
import { messageOf, WarmstartError } from "../../protocol/errors.ts";
import { type Reply, Requester } from "../../protocol/net/requester.ts";
import { suggest } from "../../protocol/suggest.ts";
import type { Diagnosis, Examination, Trial, TrialEnd, TrialLinks } from "../../protocol/wire/upkeep.ts";
import { type Api, at } from "./api.ts";

export interface DoctorOptions {
  /** Left out, all are tried. */
  stores?: string[];
}

export interface DoctorResult {
  /** Nothing failed. There may still be warnings. */
  ok: boolean;
  checks: Diagnosis[];
}

/** The service's half of the work: over its API, or in this process when there is no service. */
interface Examiner {
  examine(): Promise<Examination>;
  beginTrial(store: string): Promise<Trial>;
  endTrial(id: string): Promise<TrialEnd>;
}

const STORES_AT_ONCE = 8;
/** Longer than all the checks that one request can make, if each takes all its time. */
const CALL_MS = 70_000;
/** A `Date` header drops the fraction of its second. */
const DATE_STEP_MS = 1000;

export function examinerAt(api: Api): Examiner {
  const call = <T>(method: string, path: string, body?: unknown): Promise<T> =>
    api.call(method, path, { body, once: true, signal: AbortSignal.timeout(CALL_MS) });
  return {
    examine: () => call("GET", "/doctor"),
    beginTrial: (store) => call("POST", "/doctor/trials", { store }),
    endTrial: (id) => call("DELETE", at`/doctor/trials/${id}`),
  };
}

/** A service that cannot answer is a finding. A key that it refuses is the caller's mistake. */
function serviceFailure(error: unknown): { checks: Diagnosis[] } {
  if (error instanceof WarmstartError && error.toProblem().status < 500) throw error;
  const hint = error instanceof WarmstartError && error.hint ? `${error.hint} ` : "";
  const fix = `${hint}To try the database and stores without the service, pass its --config or --data, with its variables.`;
  return { checks: [{ part: "service", check: "reach", status: "failed", detail: messageOf(error), fix }] };
}

async function tryStore(examiner: Examiner, store: string): Promise<Diagnosis[]> {
  const { id, checks, links, time } = await examiner.beginTrial(store);
  if (links) checks.push(...(await tryLinks(store, links, Date.parse(time))));
  if (id) checks.push(...(await examiner.endTrial(id).catch(serviceFailure)).checks);
  return checks;
}

export async function diagnose(examiner: Examiner, options: DoctorOptions): Promise<DoctorResult> {
  const { checks, stores: known }: Partial<Examination> & TrialEnd = await examiner.examine().catch(serviceFailure);
  const stores = known?.length ? [...new Set(options.stores ?? known)] : [];
  const unknown = stores.find((store) => !known?.includes(store));
  if (unknown !== undefined)
    throw new WarmstartError("not_found", `There is no store "${unknown}".`, suggest(unknown, known ?? [], "stores"));
  const found = new Map<string, Diagnosis[]>();
  await inParallel(stores, STORES_AT_ONCE, async (store) => {
    found.set(store, await tryStore(examiner, store).catch((error: unknown) => serviceFailure(error).checks));
  });
  checks.push(...stores.flatMap((store) => found.get(store) ?? []));
  return { ok: checks.every(({ status }) => status !== "failed"), checks };
}

/** Tries a store's signed URLs as a pull and a publish use them. `serviceTime` is the service's clock, a moment ago. */
async function tryLinks(store: string, links: TrialLinks, serviceTime: number): Promise<Diagnosis[]> {
  const { readUrl, sample, partUrl } = links;
  const { origin } = new URL(readUrl);
  const list = new Checklist({ part: "store", store }, () => adviseOnAddress(store, links));
  const requester = new Requester();
  const send = (method: string, url: string, headers: Record<string, string | number>, body = ""): Promise<Reply> => {
    const limits = { silenceMs: 2 * CHECK_MS, signal: AbortSignal.timeout(CHECK_MS + 100) };
    return requester.send({ method, url: new URL(url), headers, body: [Buffer.from(body)], ...limits });
  };
  const accepted = (reply: Reply, detail: string): Verdict =>
    reply.status < 300 ? ok(detail) : judgeRefusal(store, links, reply);

  const { offset = 0, text = " " } = sample ?? {};
  const range = `${offset}-${offset + text.length - 1}`;
  const startedAt = performance.now();
  let reply: Reply | undefined;
  const isSigned = await list.run("presign", async () => {
    reply = await send("GET", readUrl, { range: `bytes=${range}` });
    if (!sample) return { status: "skipped", detail: "Nothing could be written to read." };
    if (reply.status < 300 && !reply.text.includes(text))
      return failed(`${origin} answered with other bytes than the object's.`, adviseOnAddress(store, links));
    return accepted(reply, `${origin} takes a signed URL from here`);
  });
  if (!reply) return list.checks;
  const latest = serviceTime + performance.now() - startedAt;
  if (sample && isSigned) list.add("range", judgeRange(origin, reply, range, text));
  if (partUrl && isSigned) {
    await list.run("upload", async () =>
      accepted(await send("PUT", partUrl, { "content-length": text.length }, text), "takes a part from here"),
    );
  }
  const reading = Date.parse(reply.headers.date ?? "");
  const fix = `Run NTP on the service's machine and on ${origin}. Signed URLs fail when the two are far apart.`;
  if (Number.isNaN(reading)) list.add("clock", { status: "skipped", detail: `${origin} sends no Date.` });
  else list.add("clock", judgeClock(reading, serviceTime - DATE_STEP_MS, latest, fix));
  return list.checks;
}

function adviseOnAddress(store: string, { type, region, hasPublicUrl }: TrialLinks): string {
  const target = type === "s3" ? "the store's S3 API, with no bucket" : "a `serve` that has the folder";
  const fix = `${hasPublicUrl ? "Correct" : "Set"} stores.${store}.public_url: the address at which workers and publishers reach ${target}.`;
  return region ? `${fix} If only ${region} is meant to reach it, run this there.` : fix;
}

function judgeRefusal(store: string, links: TrialLinks, { status, text }: Reply): Verdict {
  const { origin } = new URL(links.readUrl);
  const code = /<Code>(\w{1,64})</.exec(text)?.[1];
  const detail = `${origin} answered ${status}${code ? ` ${code}` : ""}.`;
  if (code === "SignatureDoesNotMatch")
    return failed(detail, `Have the proxy at ${origin} pass the Host header, the path and the query on unchanged.`);
  if (/expired|not valid yet|Skewed/i.test(text))
    return failed(detail, "Put the clocks right: the URL was just signed.");
  if (text.includes("signature is wrong")) return failed(detail, "Give that `serve` the same WARMSTART_SECRET.");
  if ([405, 413].includes(status)) return failed(detail, `Have the proxy at ${origin} allow PUT, with large bodies.`);
  return failed(detail, adviseOnAddress(store, links));
}

function judgeRange(origin: string, { status, headers, text }: Reply, range: string, expected: string): Verdict {
  if (status === 206 && headers["content-range"]?.startsWith(`bytes ${range}/`) && text === expected)
    return ok("gives a range to this machine");
  return failed(
    `${origin} answered ${status} with ${text.length} bytes, and not with the range that was asked for.`,
    `Have the proxy or CDN at ${origin} pass Range and Content-Range on. A pull reads in ranges.`,
  );
}
