// Users name the addresses of their buckets. The service must not become their way into its own network.

import ipaddr from "ipaddr.js";
import { WarmstartError } from "../../../protocol/errors.ts";
import type { Policy } from "../configuration/configuration.ts";

/** Names that only mean something inside a network. */
const LOCAL_NAME = /(^|\.)(localhost|local|internal|lan|home\.arpa)$|^[^.]*$/;
/** All of IPv6 that is routed on the internet. */
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

export function isPublicAddress(address: string): boolean {
  if (!ipaddr.isValid(address)) return false;
  const parsed = ipaddr.process(address);
  return parsed.range() === "unicast" && (parsed.kind() === "ipv4" || parsed.match(GLOBAL_IPV6));
}

/** Why a URL is not public HTTPS, as far as the URL alone can tell. A runtime that can also checks what a name resolves to. */
export function whyNotPublic({ protocol, hostname }: URL): string | undefined {
  const host = hostname.replace(/^\[|\]$|\.$/g, "");
  if (protocol !== "https:") return "it is not HTTPS";
  const isPublic = ipaddr.isValid(host) ? isPublicAddress(host) : !LOCAL_NAME.test(host);
  return isPublic ? undefined : "it is not a public address";
}

export function addressRefused(address: string, reason: string): WarmstartError {
  const hint = "The operator can allow it with allow_private_buckets = true, under [policy].";
  return new WarmstartError("invalid", `The address ${address} cannot be used: ${reason}.`, hint).about("endpointUrl");
}

export function checkAddress({ allowPrivateBuckets }: Policy, url: URL): void {
  const reason = allowPrivateBuckets ? undefined : whyNotPublic(url);
  if (reason) throw addressRefused(url.origin, reason);
}
