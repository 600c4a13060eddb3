// The rule alone. Nothing here makes a connection.

import { expect, test } from "vitest";
import { whyNotPublic } from "../../server/core/accounts/addresses.ts";

test.each([
  "http://s3.example.com",
  "https://localhost",
  "https://LOCALHOST.",
  "https://minio",
  "https://store.internal",
  "https://127.1",
  "https://0x7f000001",
  "https://0.0.0.0",
  "https://10.0.0.1",
  "https://172.16.0.1",
  "https://192.168.1.1",
  "https://169.254.0.1",
  "https://100.64.0.1",
  "https://[::1]",
  "https://[::ffff:10.0.0.1]",
  "https://[::10.0.0.1]",
  "https://[64:ff9b::a00:1]",
  "https://[2002:a00:1::]",
  "https://[fd00::1]",
  "https://[fe80::1]",
])("%s is not public HTTPS", (address) => {
  expect(whyNotPublic(new URL(address))).toBeDefined();
});

test.each([
  "https://s3.example.com",
  "https://s3.example.com:9000/base",
  "https://172.32.0.1",
  "https://[2606:4700::1]",
])("%s is", (address) => {
  expect(whyNotPublic(new URL(address))).toBeUndefined();
});
