// Which proxy a URL is reached through. The rules are Go's, so one environment serves s5cmd, rclone and Warmstart.
// test/proxy-vectors.json holds this and the Python client to them.

import net from "node:net";
import { domainToASCII } from "node:url";

export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

/** Nothing, if the URL is reached directly. Throws if the proxy that it needs cannot be used. */
export function proxyFor(url: URL, environment: NodeJS.ProcessEnv): URL | undefined {
  const variable = (name: string): string => environment[name] || environment[name.toLowerCase()] || "";
  const name = url.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const typed = variable(name);
  if (!typed) return undefined;
  const [host, port] = [hostOf(url), String(portOf(url))];
  const exceptions = `127.0.0.0/8,::1,${variable("NO_PROXY")}`.toLowerCase().split(",");
  if (host === "localhost" || exceptions.some((entry) => covers(entry.trim(), host, port))) return undefined;
  if (name === "HTTP_PROXY" && environment.REQUEST_METHOD)
    throw new Error("HTTP_PROXY is not used in a CGI program, where a request's Proxy header can set it");
  const address = typed.includes("://") ? typed : `http://${typed}`;
  // It may hold a password, so the message does not repeat it.
  if (!/^https?:/i.test(address) || !URL.canParse(address))
    throw new Error(`${name} must be an http:// or https:// address, such as http://proxy:3128`);
  return new URL(address);
}

/** Whether one entry of `NO_PROXY` covers a host. Names are never resolved, and an entry that makes no sense covers nothing. */
function covers(entry: string, host: string, port: string): boolean {
  if (entry === "*") return true;
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return isInRange(host, network, Number(bits));
  const [, inBrackets, plain, itsPort] = /^(?:\[(.*)\]|([^:]*)):([^:]*)$/.exec(entry) ?? [];
  const name = inBrackets ?? plain ?? entry;
  if (name === "" || (itsPort && itsPort !== port)) return false;
  if (net.isIP(host)) return isInRange(host, name, net.isIPv4(name) ? 32 : 128);
  const [, dot, domain = ""] = /^(\*?\.)?(.*)$/s.exec(name) ?? [];
  const ascii = domainToASCII(domain) || domain;
  return host.endsWith(`.${ascii}`) || (!dot && host === ascii);
}

function isInRange(address: string, network: string, bits: number): boolean {
  if (!net.isIP(address) || !net.isIP(network) || bits > (net.isIPv4(network) ? 32 : 128)) return false;
  // To Node, though not to Go, `::/0` holds every IPv4 address too.
  return isIpv4(address) === isIpv4(network) && subnetHas(network, bits, address);
}

/** Also when it is written as IPv6, like `::ffff:10.0.0.1`. */
function isIpv4(address: string): boolean {
  return subnetHas("::ffff:0:0", 96, address);
}

function subnetHas(network: string, bits: number, address: string): boolean {
  const familyOf = (text: string): net.IPVersion => (net.isIPv4(text) ? "ipv4" : "ipv6");
  const subnet = new net.BlockList();
  subnet.addSubnet(network, bits, familyOf(network));
  return subnet.check(address, familyOf(address));
}
