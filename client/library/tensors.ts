import { Readable } from "node:stream";
import { groupBy, inBatches } from "../../protocol/batches.ts";
import { BLOCK_BYTES, blocksOf, runsCovering } from "../../protocol/checksums.ts";
import { sum } from "../../protocol/quantities.ts";
import type { PlanFile, ResolveRequest, TensorPlace, TensorRequest } from "../../protocol/wire/plans.ts";
import { type DownloadOptions, download } from "./download/download.ts";
import type { Sink } from "./download/spans.ts";
import { type Observer, track } from "./observer.ts";
import { badPlan, type PlanService, type ResolveTarget } from "./pull/plans.ts";
import type { Outcome } from "./pull/report.ts";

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

type Placed = TensorPlace & { file: PlanFile };
type Arriving = Placed & { data: Buffer; bytesLeft: number };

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
        tensor.bytesLeft -= bytes.copy(
          tensor.data,
          Math.max(0, position - tensor.offset),
          Math.max(0, tensor.offset - position),
        );
        if (tensor.bytesLeft === 0) onWhole(tensor);
      }
    },
    close: async () => {},
  };
}

/** Yields each tensor of a batch as soon as it is whole. */
async function* readBatch(batch: Placed[], options: DownloadOptions): AsyncGenerator<Tensor> {
  const arriving = batch.map((tensor) => ({
    ...tensor,
    data: Buffer.allocUnsafeSlow(tensor.length),
    bytesLeft: tensor.length,
  }));
  const whole = new Readable({ objectMode: true, read() {} });
  const onWhole = ({ name, dtype, shape, data, file }: Arriving): boolean =>
    whole.push({ name, dtype, shape, data, path: file.path } satisfies Tensor);
  arriving.filter(({ length }) => length === 0).forEach(onWhole);
  const wanted = [...groupBy(arriving, ({ file }) => file)].map(([file, tensors]) => ({
    file,
    runs: runsCovering(tensors),
    sink: tensorSink(tensors, onWhole),
  }));
  const leaving = new AbortController();
  const signal = AbortSignal.any([leaving.signal, ...(options.signal ? [options.signal] : [])]);
  const reading = download(wanted, { ...options, signal }).then(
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

/** Reads tensors from the stores into memory, checked, with no file. */
export async function* readTensors(service: PlanService, options: TensorOptions): AsyncGenerator<Tensor> {
  const {
    variant,
    subfolder,
    patterns,
    names,
    layers,
    rank,
    worldSize,
    split,
    release,
    include,
    exclude,
    maxMemory = DEFAULT_MEMORY,
    signal,
  } = options;
  const reporter = service.startReport();
  const plan = await service.resolve(
    { release, include, exclude, tensors: { variant, subfolder, patterns, names, layers, rank, worldSize, split } },
    signal,
  );
  for (const warning of plan.warnings ?? []) options.onNote?.(warning);
  const all = plan.files.flatMap((file) => (file.tensors ?? []).map((tensor) => ({ ...tensor, file })));
  if (all.some(({ offset, length, file }) => !(offset >= 0 && offset + length <= file.size)))
    throw badPlan("a tensor is outside its file");
  const advance = track(
    options,
    "downloading",
    sum(all, ({ length }) => length),
  );
  const downloading: DownloadOptions = {
    signal,
    onBlock(bytes, source) {
      reporter.sources[source.kind] += bytes;
      advance(bytes);
    },
    renew: async (paths, signal) =>
      (await service.resolve({ release: plan.release, paths, purpose: "renew" }, signal)).files,
    onBadSource: ({ copy }, _, block) => copy && service.report(copy, block),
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
