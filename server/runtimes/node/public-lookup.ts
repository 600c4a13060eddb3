import { lookup } from "node:dns";
import type { LookupFunction } from "node:net";
import { addressRefused, isPublicAddress } from "../../core/accounts/addresses.ts";

/** Resolves a name for a connection, and refuses it unless all its addresses are public. So the check is of the very address used. */
export const publicLookup: LookupFunction = (hostname, options, done) => {
  lookup(hostname, { ...options, all: true }, (error, found) => {
    const [first] = found ?? [];
    if (error || !first) return done(error, "");
    if (!found.every(({ address }) => isPublicAddress(address))) {
      return done(addressRefused(hostname, "it resolves to an address that is not public"), "");
    }
    return options.all ? done(null, found) : done(null, first.address, first.family);
  });
};
