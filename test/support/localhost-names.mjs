// Loaded with --import, so that any name under .localhost is this machine, as on a system whose resolver does that.
import dns from "node:dns";
import { syncBuiltinESMExports } from "node:module";

for (const resolver of [dns, dns.promises]) {
  const { lookup } = resolver;
  Object.assign(resolver, {
    /** @param {string} name @param {unknown[]} rest */
    lookup: (name, ...rest) =>
      Reflect.apply(lookup, resolver, [name.endsWith(".localhost") ? "127.0.0.1" : name, ...rest]),
  });
}
syncBuiltinESMExports();
