import { inParallel } from "../../../protocol/batches.ts";
import { messageOf, WarmstartError } from "../../../protocol/errors.ts";
import { suggest } from "../../../protocol/suggest.ts";
import type { Diagnosis, Examination, Trial, TrialEnd } from "../../../protocol/wire/upkeep.ts";
import { type Api, at } from "../api.ts";
import { tryLinks } from "./links.ts";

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
export interface Patient {
  examine(): Promise<Examination>;
  beginTrial(store: string): Promise<Trial>;
  endTrial(id: string): Promise<TrialEnd>;
}

const STORES_AT_ONCE = 8;
/** Longer than all the checks that one request can make, if each takes all its time. */
const CALL_MS = 70_000;

export function patientAt(api: Api): Patient {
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

async function tryStore(patient: Patient, store: string): Promise<Diagnosis[]> {
  const { id, checks, links, time } = await patient.beginTrial(store);
  if (links) checks.push(...(await tryLinks(store, links, Date.parse(time))));
  if (id) checks.push(...(await patient.endTrial(id).catch(serviceFailure)).checks);
  return checks;
}

export async function diagnose(patient: Patient, options: DoctorOptions): Promise<DoctorResult> {
  const { checks, stores: known }: Partial<Examination> & TrialEnd = await patient.examine().catch(serviceFailure);
  const stores = known?.length ? [...new Set(options.stores ?? known)] : [];
  const unknown = stores.find((store) => !known?.includes(store));
  if (unknown !== undefined)
    throw new WarmstartError("not_found", `There is no store "${unknown}".`, suggest(unknown, known ?? [], "stores"));
  const found = new Map<string, Diagnosis[]>();
  await inParallel(stores, STORES_AT_ONCE, async (store) => {
    found.set(store, await tryStore(patient, store).catch((error: unknown) => serviceFailure(error).checks));
  });
  checks.push(...stores.flatMap((store) => found.get(store) ?? []));
  return { ok: checks.every(({ status }) => status !== "failed"), checks };
}
