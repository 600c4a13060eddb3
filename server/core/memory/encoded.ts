const ENCODED = new WeakMap<object, Uint8Array<ArrayBuffer>>();

/** A reply as JSON. Many workers get the same plan, which is then encoded once. So a reply must not change after this. */
export function encodedOnce(reply: object): Uint8Array<ArrayBuffer> {
  const bytes = ENCODED.get(reply) ?? Buffer.from(JSON.stringify(reply));
  ENCODED.set(reply, bytes);
  return bytes;
}
