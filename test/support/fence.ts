import { S3Client } from "@aws-sdk/client-s3";

/**
 * Keeps a service that is given generated input from dialling any bucket, Hub or receiver but these. Gives the list to which
 * every other attempt is added, in place of being made.
 */
export function fence(ctx, allowed) {
  const strays = [];
  const admit = (url) => {
    const { origin } = new URL(url);
    if (allowed.includes(origin)) return;
    strays.push(origin);
    throw new Error(`${origin} is outside the fence`);
  };
  const { bucketTransport: transport, webGet } = ctx;
  const { requestHandler } = new S3Client({ region: "none", requestHandler: transport.requestHandler }).config;
  const behind =
    (send, urlOf) =>
    (request, ...rest) => {
      admit(urlOf(request));
      return send(request, ...rest);
    };
  ctx.bucketTransport = {
    ...transport,
    requestHandler: {
      handle: behind(
        (...args) => requestHandler.handle(...args),
        ({ protocol, hostname, port = "" }) => `${protocol}//${hostname}:${port}`,
      ),
    },
    read: behind(transport.read, ({ url }) => url),
    put: behind(transport.put, ({ url }) => url),
  };
  ctx.webGet = behind(webGet, (url) => url);
  ctx.webhookTransport = { check: async () => {}, post: behind(ctx.webhookTransport.post, (url) => url) };
  return strays;
}
