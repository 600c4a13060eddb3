// The service and the command run with small heaps here, so a refusal that first takes much memory is a crash.

import { once } from "node:events";
import { symlinkSync, truncateSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { range } from "../../protocol/batches.ts";
import * as limits from "../../protocol/limits.ts";
import { MAX_HEADER_BYTES, MAX_HEADER_VALUES } from "../../protocol/limits.ts";
import { EMPTY_FILE } from "../../server/core/uploads/manifest.ts";
import { s3Signer } from "../../server/stores/s3-location.ts";
import { cliWith } from "../support/cli.ts";
import { serve } from "../support/deployments.ts";
import { contentsOf, folderWith, fresh, MIB, scratch } from "../support/files.ts";
import { createInstallation, OPERATOR_KEY } from "../support/installation.ts";
import { PULLERS } from "../support/pullers.ts";
import { s3Access } from "../support/s3.ts";
import { callApi, useService } from "../support/service.ts";
import { ggufStart, uint32, uint64, withLength } from "../support/weights.ts";

const SMALL_HEAP = { NODE_OPTIONS: "--max-old-space-size=256" };
const LONG_NAME = "a".repeat(limits.MAX_SEGMENT_BYTES);
const SLOW_GLOB = `${"*a".repeat(100)}*b`;

describe("in processes with small heaps", () => {
  let server, cli, credentials;
  beforeAll(async () => {
    const { config, data, environment } = await createInstallation({ direct: true });
    server = await serve(["--config", config, "--data", data], { ...environment, ...SMALL_HEAP });
    cli = cliWith({ WARMSTART_URL: server.url, WARMSTART_KEY: OPERATOR_KEY, ...SMALL_HEAP });
    await cli.json(["publish", folderWith({ [`${LONG_NAME}/${LONG_NAME}`]: "a", [`${"a/".repeat(400)}a`]: "b" }), "m"]);
    credentials = (await call("POST", "/keys", { name: "s3", role: "write" })).body;
  });
  afterAll(() => server?.stop());

  const call = (method, path, body) => callApi(server.url, OPERATOR_KEY, method, path, body);
  const BEARER = `authorization: Bearer ${OPERATOR_KEY}`;

  async function presigned(key, query) {
    const sign = s3Signer({ bucket: "global", prefix: "", endpointUrl: server.url, region: "eu-1", credentials });
    return (await sign("POST", key, query, { signedAt: Date.now(), lifetimeMs: 600_000 })).slice(server.url.length);
  }

  /** Sends `start`, then `repeated` for as long as the service listens. It gives up at `most` bytes. */
  async function pour(start, repeated, most) {
    const socket = connect(Number(new URL(server.url).port), "127.0.0.1").setEncoding("latin1");
    let [reply, sent] = ["", 0];
    socket.on("error", () => {}).on("data", (text) => (reply += text));
    await once(socket, "connect");
    socket.write(start);
    for (; !reply && !socket.destroyed && sent < most; sent += repeated.length)
      await new Promise((written) => socket.write(repeated, () => setImmediate(written)));
    socket.destroy();
    return reply;
  }
  /** Far more than the kernel's buffers hold between the two ends. */
  const IN_FLIGHT = 24 * MIB;

  test.each([
    ["/v1", () => "/v1/publishes", limits.MAX_REQUEST_BYTES, 413],
    ["/v2", () => "/v2/global-volumes", limits.MAX_SMALL_REQUEST_BYTES, 413],
    ["the Hub's routes", () => "/hub/api/models/m/paths-info/main", limits.MAX_SMALL_REQUEST_BYTES, 413],
    ["the S3 API", () => presigned("", { delete: "" }), limits.MAX_XML_BYTES, 400],
  ])("%s refuses a body without end, and one that is announced as too large", async (_, targetOf, most, status) => {
    const target = await targetOf();
    const head = [
      `POST ${target} HTTP/1.1`,
      `host: ${new URL(server.url).host}`,
      ...(target.includes("?") ? [] : [BEARER]),
    ];
    const refusal = new RegExp(`^HTTP/1.1 ${status} .*at most`, "s");
    const chunk = `10000\r\n${" ".repeat(0x10000)}\r\n`;
    expect(await pour([...head, "transfer-encoding: chunked\r\n\r\n"].join("\r\n"), chunk, most + IN_FLIGHT)).toMatch(
      refusal,
    );
    expect(await pour([...head, `content-length: ${2 ** 50}\r\n\r\n`].join("\r\n"), " ", MIB)).toMatch(refusal);
  });

  test("headers without end, and what is not HTTP, are refused with the reason", async () => {
    const header = await pour("GET /v1/whoami HTTP/1.1\r\nx: ", "y".repeat(4096), IN_FLIGHT);
    expect(header).toMatch(/^HTTP\/1.1 431 .*problem\+json.*64 KiB at most/s);
    expect(await pour("", "\0", MIB)).toMatch(/^HTTP\/1.1 400 .*not well-formed HTTP/s);
  });

  const filled = (start, repeated, end, count = Math.floor((limits.MAX_REQUEST_BYTES - 100) / repeated.length)) =>
    start + repeated.repeat(count) + end;
  test.each([
    ["millions of objects", () => filled('{"files":[', "{},", "{}]}"), 413, "120,000 values at most"],
    ["millions of levels", () => filled("", "[", ""), 413, "120,000 values at most"],
    [
      "as many wrong items as may be",
      () => filled('{"files":[', "0,", "0]}", limits.MAX_REQUEST_VALUES - 3),
      400,
      "Invalid input",
    ],
    [
      "as many empty items as may be",
      () => filled('{"files":[', "{},", "{}]}", limits.MAX_REQUEST_VALUES / 2 - 3),
      400,
      "Invalid input",
    ],
    [
      "a path of megabytes",
      () => filled('{"files":[{"path":"', "a/", `",${JSON.stringify(EMPTY_FILE).slice(1)}]}`, 15e6),
      400,
      "longer than 1024 bytes",
    ],
  ])("a body of %s gets a short refusal", async (_, bodyOf, status, reason) => {
    const headers = { authorization: `Bearer ${OPERATOR_KEY}` };
    const reply = await fetch(`${server.url}/v1/volumes/global/writes`, { method: "POST", headers, body: bodyOf() });
    const { detail } = await reply.json();
    expect([reply.status, detail.slice(0, 2000)]).toEqual([status, detail]);
    expect(detail).toContain(reason);
  });

  test("XML that is deep or that defines entities is refused", async () => {
    const url = server.url + (await presigned("", { delete: "" }));
    for (const body of [`${"<a>".repeat(290_000)}${"</a>".repeat(290_000)}`, '<!DOCTYPE a [<!ENTITY b "c">]><Delete/>'])
      expect(await (await fetch(url, { method: "POST", body })).text()).toContain("MalformedXML");
  });

  test("globs that would take a backtracking matcher for ever are answered", async () => {
    const include = [SLOW_GLOB, `${"**/a/".repeat(50)}b`, "(a+)+b", `${"[[a]".repeat(60)}b`, `${"{a,a}".repeat(9)}*b`];
    expect(await call("POST", "/models/m/resolve", { include })).toMatchObject({ status: 200, body: { files: [] } });
  });

  test.each([["{a,b}".repeat(50)], ["{1..999999999}"]])("the glob %s is refused before it is stored", async (glob) => {
    const { status, body } = await call("PUT", "/endpoints/lazy", { models: ["m"], allow: [glob] });
    expect([status, body.detail]).toEqual([400, expect.stringContaining("more than 1,000 alternatives")]);
    expect(await cli.fails(["publish", folderWith({ a: "a" }), "m", "--include", glob])).toContain(
      "1,000 alternatives",
    );
  });

  test("the most tensor names fit in a request", async () => {
    const names = range(0, limits.MAX_TENSOR_NAMES).map((number) => `model.layers.0.experts.${number}.weight`);
    expect((await call("POST", "/models/m/resolve", { tensors: { names } })).body.detail).toBe(
      "No tensor matches the request.",
    );
  });

  const HUGE = 2n ** 60n;
  const oneValue = (...parts) => Buffer.concat([ggufStart(0, 1), withLength("key"), ...parts]);
  test.each([
    ["gguf", "2^60 tensors", () => ggufStart(HUGE, 0), "more entries than can fit"],
    ["gguf", "2^60 values", () => ggufStart(0, HUGE), "more entries than can fit"],
    ["gguf", "2^60 strings", () => oneValue(uint32(9), uint32(8), uint64(HUGE)), "more entries than can fit"],
    ["gguf", "a string of 2^60 bytes", () => oneValue(uint32(8), uint64(HUGE)), "has no end"],
    ["safetensors", "2^60 bytes", () => uint64(HUGE), "does not start with a safetensors header"],
    ["safetensors", "one long string", () => withLength(`"${"a".repeat(MAX_HEADER_BYTES / 4)}"`), "not a JSON object"],
    [
      "safetensors",
      "ten million objects",
      () => withLength(`{"a":[${"{},".repeat(1e7)}{}]}`),
      "more than 2,500,000 values",
    ],
    [
      "safetensors",
      "as many as may be",
      () => withLength(`{"a":[${"{},".repeat(MAX_HEADER_VALUES / 2 - 3)}{}]}`),
      "has no offsets",
    ],
  ])("a %s file of a terabyte whose header has %s is refused", async (format, _, startOf, flaw) => {
    const source = folderWith({ [`m.${format}`]: startOf() });
    truncateSync(join(source, `m.${format}`), 1e12);
    expect(await cli.fails(["publish", source, "damaged"])).toContain(flaw);
  });

  test("a file that is too large is refused before it is read", async () => {
    const source = folderWith({ large: "" });
    truncateSync(join(source, "large"), limits.MAX_FILE_BYTES + 1);
    for (const args of [
      ["publish", source, "large"],
      ["cp", join(source, "large"), "vol://global/large"],
    ])
      expect(await cli.fails(args)).toContain("large has 5,497,558,138,881 bytes, and a file has 5 TiB at most");
  });

  test("a folder whose links lead to a billion files is refused at the limit", async () => {
    let source = folderWith(Object.fromEntries(range(0, 1000).map((number) => [number, ""])));
    for (const _ of range(0, 3)) {
      const inner = source;
      source = scratch();
      for (const number of range(0, 100)) symlinkSync(inner, join(source, String(number)));
    }
    expect(await cli.fails(["publish", source, "many"])).toMatch(/more than 250,000 files.*--pack/s);
  });
});

describe("at a limit and just past it", () => {
  const service = useService({ direct: true });
  const filesAt = (...paths) => ({ files: paths.map((path) => ({ path, ...EMPTY_FILE })) });

  test.each(PULLERS)("the longest and the deepest path come back through the %s client", async (puller) => {
    const [name, dir] = [fresh("model"), scratch()];
    const source = folderWith({
      [`${"a/".repeat(511)}bc`]: "deep",
      [`${`${LONG_NAME}/`.repeat(3)}${"é".repeat(127)}/x`]: "long",
    });
    await service.client.publish(source, name);
    // The second pull finds the folder current, and the client applies the globs itself.
    for (const _ of range(0, 2))
      await cliWith(service.cli.env, puller).json(["pull", dir, "--model", name, "--exclude", SLOW_GLOB]);
    expect(await contentsOf(dir)).toEqual(await contentsOf(source));
    await expect(service.client.publish(folderWith({ [`${"a/".repeat(512)}b`]: "" }), name)).rejects.toThrow(
      "longer than 1024 bytes",
    );
  });

  test("a manifest takes its last file, and a repeat of it, and no more", async () => {
    const { id } = (await service.call("POST", "/publishes", { model: fresh("model") })).body;
    const add = async (...paths) => (await service.call("POST", `/publishes/${id}/files`, filesAt(...paths))).body;
    await service.rows(sql`update uploads set files = ${limits.MAX_VERSION_FILES - 3} where id = ${id}`);
    expect([await add("a", "b"), await add("b", "c"), await add("c")]).toEqual(
      range(0, 3).map(() => ({ missing: [] })),
    );
    expect((await add("d")).detail).toBe("The manifest has more than 250,000 files.");
    expect((await service.call("POST", `/publishes/${id}/commit`, {})).body.files).toBe(3);
  });

  test("a release may not pass the limit by mounting several versions", async () => {
    const name = fresh("model");
    const { version } = await service.client.publish(folderWith({ [name]: "" }), name);
    const claim = (files) => service.rows(sql`update versions set files = ${files} where hash = ${version}`);
    await claim(limits.MAX_VERSION_FILES);
    await expect(service.client.deploy(name, { models: [`${name}=a`, `${name}=b`] })).rejects.toThrow(
      "the release has more than 250,000 files",
    );
    await claim(1);
  });

  test("a version has so many labels, also when they come in several publishes", async () => {
    const [name, source] = [fresh("model"), folderWith({ a: "a" })];
    const publish = (from, to) =>
      service.client.publish(source, name, {
        labels: Object.fromEntries(range(from, to).map((number) => [`l${number}`, "x"])),
      });
    await expect(publish(0, limits.MAX_LABELS + 1)).rejects.toThrow("labels: must be 100 at most");
    await publish(0, limits.MAX_LABELS);
    await expect(publish(limits.MAX_LABELS, limits.MAX_LABELS + 1)).rejects.toThrow("more than 100 labels");
  });

  test("the S3 API takes no headers that a client could not read back, and joins no parts into too large a file", async () => {
    const { s3 } = await s3Access(service);
    const object = { Bucket: "global", Key: "object" };
    const put = (length) => s3.putObject({ ...object, Body: "x", ContentDisposition: "a".repeat(length) });
    await put(8000);
    expect((await s3.headObject(object)).ContentDisposition).toHaveLength(8000);
    await expect(put(limits.MAX_OBJECT_HEADER_BYTES)).rejects.toMatchObject({ name: "MetadataTooLarge" });

    const upload = { ...object, UploadId: (await s3.createMultipartUpload(object)).UploadId };
    const { ETag } = await s3.uploadPart({ ...upload, PartNumber: 1, Body: "x" });
    await service.rows(sql`update upload_parts set size = ${limits.MAX_FILE_BYTES + 1}`);
    const completion = s3.completeMultipartUpload({ ...upload, MultipartUpload: { Parts: [{ PartNumber: 1, ETag }] } });
    await expect(completion).rejects.toMatchObject({
      name: "InvalidArgument",
      message: expect.stringContaining("5 TiB at most"),
    });
    await s3.abortMultipartUpload(upload);
  });
});
