import { MAX_REPLY_HEADER_BYTES } from "../limits.ts";

export interface Head {
  status: number;
  /** By lower-case name. */
  headers: Map<string, string>;
}

/** Holds back one reply. It does nothing once that has ended. */
export interface Flow {
  pause(): void;
  resume(): void;
}

export interface Receiver {
  connected?(flow: Flow): void;
  head(head: Head): void;
  /** The bytes are valid only during the call, unless they are in the receiver's own space. */
  body(bytes: Buffer): void;
  /** Where the next bytes of the body should be read to, which saves copying them there. */
  space?(): Buffer | undefined;
  /** Asked once the reply has ended. False closes a connection that would otherwise be kept. */
  isWorthKeeping?(): boolean;
}

const LF = 0x0a;

type State = "status" | "headers" | "body" | "chunk-size" | "chunk" | "chunk-end" | "trailers" | "until-close" | "done";

/** Reads one HTTP/1.1 reply to a GET or a PUT, from bytes in any pieces, and copies none of its body. */
export class ReplyParser {
  #state: State = "status";
  #line = "";
  #textBytes = 0;
  #head: Head = { status: 0, headers: new Map() };
  #bodyLeft = 0;
  /** Whether the connection can carry another request afterwards. */
  isReusable = true;

  constructor(private readonly receiver: Receiver) {}

  get isDone(): boolean {
    return this.#state === "done";
  }

  /** The receiver's space, while nothing but body can come next. */
  space(): Buffer | undefined {
    return this.#state === "body" ? this.receiver.space?.()?.subarray(0, this.#bodyLeft) : undefined;
  }

  /** Throws if the bytes are not HTTP, or if the receiver does. */
  push(bytes: Buffer): void {
    let at = 0;
    while (at < bytes.length && !this.isDone) {
      const isBody = this.#state === "body" || this.#state === "chunk" || this.#state === "until-close";
      at = isBody ? this.#readBody(bytes, at) : this.#readLine(bytes, at);
    }
    if (at < bytes.length) this.isReusable = false;
  }

  /** The connection has ended. Throws unless the reply had too. */
  close(): void {
    if (this.#state === "until-close") this.#state = "done";
    if (!this.isDone) throw new Error("the connection ended early");
  }

  #readBody(bytes: Buffer, at: number): number {
    const end = Math.min(bytes.length, at + this.#bodyLeft);
    this.#bodyLeft -= end - at;
    this.#textBytes = 0;
    if (this.#bodyLeft === 0) this.#state = this.#state === "chunk" ? "chunk-end" : "done";
    this.receiver.body(bytes.subarray(at, end));
    return end;
  }

  #readLine(bytes: Buffer, at: number): number {
    const lineFeed = bytes.indexOf(LF, at);
    const end = lineFeed < 0 ? bytes.length : lineFeed + 1;
    this.#textBytes += end - at;
    if (this.#textBytes > MAX_REPLY_HEADER_BYTES) throw new Error("the reply's headers are too long");
    this.#line += bytes.toString("latin1", at, end);
    if (lineFeed >= 0) {
      const line = this.#line.trimEnd();
      this.#line = "";
      this.#state = this.#after(line);
    }
    return end;
  }

  #after(line: string): State {
    switch (this.#state) {
      case "status": {
        const [, minor, status] = /^HTTP\/1\.([01]) (\d{3})(?: |$)/.exec(line) ?? [];
        if (!status) throw new Error("the reply is not HTTP");
        this.isReusable = minor === "1";
        this.#head = { status: Number(status), headers: new Map() };
        return "headers";
      }
      case "headers": {
        if (line === "") return this.#startBody();
        const colon = line.indexOf(":");
        if (colon > 0) this.#addHeader(line.slice(0, colon).toLowerCase(), line.slice(colon + 1).trim());
        return "headers";
      }
      case "chunk-size":
        if (!/^[0-9a-f]{1,12}\s*(;|$)/i.test(line)) throw new Error("the reply has a bad chunk size");
        this.#bodyLeft = Number.parseInt(line, 16);
        return this.#bodyLeft === 0 ? "trailers" : "chunk";
      case "chunk-end":
        if (line !== "") throw new Error("a chunk of the reply is too long");
        return "chunk-size";
      default:
        return line === "" ? "done" : "trailers";
    }
  }

  #addHeader(name: string, value: string): void {
    const { headers } = this.#head;
    // With two lengths, the end of this reply could be taken for the start of the next.
    if (name === "content-length" && (headers.get(name) ?? value) !== value)
      throw new Error("the reply has a bad Content-Length");
    headers.set(name, value);
  }

  #startBody(): State {
    const { status, headers } = this.#head;
    if (status < 200) return "status";
    if (/\bclose\b/i.test(headers.get("connection") ?? "")) this.isReusable = false;
    this.receiver.head(this.#head);
    if (status === 204 || status === 304) return "done";
    if (/\bchunked$/i.test(headers.get("transfer-encoding") ?? "")) return "chunk-size";
    const length = headers.get("content-length");
    if (length === undefined) {
      this.isReusable = false;
      this.#bodyLeft = Number.POSITIVE_INFINITY;
      return "until-close";
    }
    if (!/^\d{1,15}$/.test(length)) throw new Error("the reply has a bad Content-Length");
    this.#bodyLeft = Number(length);
    return this.#bodyLeft === 0 ? "done" : "body";
  }
}
