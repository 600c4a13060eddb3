import { Readable } from "node:stream";
import { groupBy, inBatches } from "../../protocol/batches.ts";
import { BLOCK_BYTES, blocksOf, runsCovering } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import type { Plan, PlanFile, ResolveRequest, TensorPlace, TensorRequest } from "../../protocol/wire/plans.ts";
import { type DownloadOptions, download } from "./download/download.ts";
import type { Sink } from "./download/spans.ts";
import { eitherSignal, type Observer, track } from "./observer.ts";
import { badPlan, type PlanService, type ResolveTarget } from "./pull/plans.ts";
import { type Outcome, reportBadBlock } from "./pull/report.ts";

export interface TensorOptions
  extends ResolveTarget,
    TensorRequest,
    Pick<ResolveRequest, "release" | "include" | "exclude">,
    Observer {
  /** The bytes that may be read ahead of the caller. A larger tensor is still read. */
  maxMemory?: number;
}

export interface Tensor extends Pick<TensorPlace, "name" | "dtype" | "shape"> {
  /** Of its file. */
  path: string;
  /** Little-endian, in row-major order. */
  data: Buffer;
}

export type PlacedTensor = TensorPlace & { file: PlanFile };
type Arriving = PlacedTensor & { data: Buffer; bytesLeft: number };

const DEFAULT_MEMORY = 2 * 2 ** 30;

/** Copies each checked block to the tensors that have bytes in it. */
function tensorSink(tensors: Arriving[], onWhole: (tensor: Arriving) => void): Sink {
  const byBlock = groupBy(
    tensors.flatMap((tensor) => blocksOf(tensor).map((block) => ({ block, tensor }))),
    ({ block }) => block,
  );
  return {
    async write(bytes, position) {
      for (const { tensor } of byBlock.get(position / BLOCK_BYTES) ?? []) {
        const start = Math.max(0, position - tensor.offset);
        const part = bytes.subarray(Math.max(0, tensor.offset - position), tensor.offset + tensor.length - position);
        // `copy` goes through V8, which reads shared memory a word or a byte at a time. This is a plain memcpy.
        tensor.data.fill(part, start, start + part.length);
        tensor.bytesLeft -= part.length;
        if (tensor.bytesLeft === 0) onWhole(tensor);
      }
    },
    close: async () => {},
  };
}

/** Yields each tensor of a batch as soon as it is whole. */
async function* readBatch(batch: PlacedTensor[], options: DownloadOptions): AsyncGenerator<Tensor> {
  const arriving = batch.map((each) => ({
    ...each,
    data: Buffer.allocUnsafeSlow(each.length),
    bytesLeft: each.length,
  }));
  const whole = new Readable({ objectMode: true, read() {} });
  const onWhole = ({ name, dtype, shape, data, file }: Arriving): boolean =>
    whole.push({ name, dtype, shape, data, path: file.path } satisfies Tensor);
  arriving.filter(({ length }) => length === 0).forEach(onWhole);
  const requests = [...groupBy(arriving, ({ file }) => file)].map(([file, tensors]) => ({
    file,
    runs: runsCovering(tensors),
    sink: tensorSink(tensors, onWhole),
  }));
  const leaving = new AbortController();
  const signal = eitherSignal(leaving.signal, options.signal);
  const reading = download(requests, { ...options, signal }).then(
    () => whole.push(null),
    (error: Error) => whole.destroy(error),
  );
  try {
    yield* whole;
  } finally {
    leaving.abort();
    await reading;
  }
}

/** The tensors of a plan, each with its file. */
export function tensorsIn({ files }: Plan): PlacedTensor[] {
  return files.flatMap((file) => (file.tensors ?? []).map((tensor) => ({ ...tensor, file })));
}

/** Reads tensors from the stores into memory, checked, with no file. */
export async function* readTensors(service: PlanService, options: TensorOptions): AsyncGenerator<Tensor> {
  const { release, include, exclude, maxMemory = DEFAULT_MEMORY, signal } = options;
  const { variant, subfolder, patterns, names, layers, rank, worldSize, split } = options;
  const tensors = { variant, subfolder, patterns, names, layers, rank, worldSize, split };
  const reporter = service.startReport();
  const plan = await service.resolve({ release, include, exclude, tensors, forms: service.forms() }, signal);
  for (const warning of plan.warnings ?? []) options.onNote?.(warning);
  const all = tensorsIn(plan);
  if (all.some(({ offset, length, file }) => !(offset >= 0 && offset + length <= file.size)))
    throw badPlan("a tensor is outside its file");
  const total = sum(all, ({ length }) => length);
  const advance = track(options, "downloading", total);
  const fills = service.followFills();
  // The fills learn now of what later batches will need.
  for (const [file, each] of groupBy(all, ({ file }) => file)) fills.want(file, runsCovering(each));
  const downloading: DownloadOptions = {
    signal,
    fills,
    onWait(explanation) {
      options.onNote?.(explanation);
      advance(0);
    },
    form: service.form,
    onWire(bytes) {
      reporter.bytesOnWire += bytes;
    },
    onBlock(bytes, source) {
      reporter.sources[source.kind] += bytes;
      advance(bytes);
    },
    renew: service.renewer(plan.release),
    onBadSource: ({ source, block }) => void reportBadBlock(service.api, source, block),
  };
  let outcome: Outcome = "given up";
  reporter.begin(plan.release);
  try {
    for (const batch of inBatches(all, ({ length }) => length, { count: all.length, weight: maxMemory }))
      yield* readBatch(batch, downloading);
    outcome = "succeeded";
  } catch (error) {
    if (!signal?.aborted) outcome = "failed";
    throw error;
  } finally {
    await reporter.end(outcome);
  }
}
