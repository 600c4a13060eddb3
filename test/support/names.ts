import { expect } from "vitest";
import { bytesOf } from "./s3.ts";
import { callApi } from "./service.ts";

/** The file `w` of a model's `main`, or the status that refuses it. The native, Hub and S3 routes must agree. */
export async function readEverywhere(url, { key, s3With }, model) {
  const textOf = async (reply) => (reply.ok ? reply.text() : reply.status);
  const { status, body: plan } = await callApi(url, key, "POST", `/models/${encodeURIComponent(model)}/resolve`, {});
  const native = status === 200 ? await textOf(await fetch(plan.files[0].sources[0].url)) : status;
  const headers = { authorization: `Bearer ${key}` };
  const hub = await textOf(await fetch(`${url}/hub/${model}/resolve/main/w`, { headers }));
  const s3 = s3With({ endpoint: url });
  const object = await bytesOf(s3.getObject({ Bucket: "models", Key: `${model}/main/w` })).then(
    String,
    (error) => error.$metadata.httpStatusCode,
  );
  expect({ hub, object }, model).toEqual({ hub: native, object: native });
  if (status !== 200) return status;

  const { CommonPrefixes } = await s3.listObjectsV2({ Bucket: "models", Prefix: `${model}/`, Delimiter: "/" });
  expect(CommonPrefixes).toContainEqual({ Prefix: `${model}/${plan.release}/` });
  const { Contents } = await s3.listObjectsV2({ Bucket: "models", Prefix: `${model}/main/` });
  expect([Contents.map(({ Key }) => Key), plan.models[0].model]).toEqual([[`${model}/main/w`], model]);
  return native;
}
