/** Writers of the two formats of weights, for tests that need files which no library would write. */

export function uint32(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

export function uint64(value) {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(BigInt(value));
  return bytes;
}

/** A GGUF string, or the header of a safetensors file. */
export function withLength(text) {
  return Buffer.concat([uint64(Buffer.byteLength(text)), Buffer.from(text)]);
}

/** A safetensors file of tensors that are given as [dtype, shape, bytes]. */
export function safetensors(tensors, metadata = {}) {
  let end = 0;
  const entries = Object.entries(tensors).map(([name, [dtype, shape, bytes]]) => {
    end += bytes.length;
    return [name, { dtype, shape, data_offsets: [end - bytes.length, end] }];
  });
  const header = withLength(JSON.stringify({ __metadata__: metadata, ...Object.fromEntries(entries) }));
  return Buffer.concat([header, ...Object.values(tensors).map(([, , bytes]) => bytes)]);
}

export function ggufStart(tensors, values) {
  return Buffer.concat([Buffer.from("GGUF"), uint32(3), uint64(tensors), uint64(values)]);
}
