// What to do about each way in which a check throws. The first cause whose pattern fits is taken.

import { NEEDS_VIRTUAL_HOST, type S3Location } from "../../stores/s3-location.ts";
import type { StoreSettings } from "../configuration/configuration.ts";

type Cause = [pattern: RegExp, fix: string];

const SILENT = /no answer|ETIMEDOUT|time(d )?out/i;
const UNKNOWN_HOST = /ENOTFOUND|EAI_AGAIN|DNS/;
const NOT_LISTENING = /ECONN|EHOSTUNREACH|ENETUNREACH|socket hang up|connection[ _](lost|closed|refused)/i;

function fixFor(problem: string, causes: Cause[]): string | undefined {
  return causes.find(([pattern]) => pattern.test(problem))?.[1];
}

const DATABASE_CAUSES: Cause[] = [
  [/authentication failed|role .* does not exist|SASL/, "Correct the user and password in DATABASE_URL."],
  [/database .* does not exist/, "Create that database, or correct its name in DATABASE_URL."],
  [/pg_hba|SSL|certificate/i, "Check `sslmode` in DATABASE_URL, and that pg_hba.conf admits this machine."],
  [/too many|connection slots/, "Raise max_connections, or run fewer processes: each opens up to 11."],
  [/permission denied/, "Make the user in DATABASE_URL the owner of the database."],
  [UNKNOWN_HOST, "Correct the host in DATABASE_URL."],
  [NOT_LISTENING, "Start Postgres, or correct the host and port in DATABASE_URL."],
  [/starting up|shutting down|recovery mode/, "Wait until Postgres has started."],
  [SILENT, "See that no firewall drops the connection, and that Postgres is not overloaded."],
];

export function adviseOnDatabase(problem: string): string {
  return fixFor(problem, DATABASE_CAUSES) ?? "Check DATABASE_URL, and the log of Postgres.";
}

const PERMISSIONS: Record<string, string> = {
  reach: "s3:ListBucket",
  write: "s3:PutObject",
  read: "s3:GetObject",
  multipart: "s3:PutObject, s3:ListMultipartUploadParts and s3:ListBucketMultipartUploads",
  delete: "s3:DeleteObject, s3:AbortMultipartUpload and s3:ListBucketMultipartUploads",
};

const CHAIN_CAUSES: Cause[] = [
  [
    /credential chain/,
    "Give the service's process a role, a web identity, an AWS profile or the AWS_ variables of a key.",
  ],
  [
    /SignatureDoesNotMatch|InvalidAccessKeyId|Token/,
    "The store does not take the credentials that the default chain found. Check the process's AWS_ variables, profile and role.",
  ],
];

function bucketCauses(table: string, { bucket, addressing, credentials }: S3Location<unknown>, check: string): Cause[] {
  const host = addressing === "virtual" ? `, and have DNS answer for "${bucket}." before it` : "";
  return [
    ...(credentials === "default" ? CHAIN_CAUSES : []),
    [NEEDS_VIRTUAL_HOST, `Set ${table}.addressing = "virtual".`],
    [/SignatureDoesNotMatch/, `Correct ${table}.secret_access_key. A proxy must pass the Host header on unchanged.`],
    [/InvalidAccessKeyId/, `Correct ${table}.access_key_id: the store does not know it.`],
    [/NoSuchBucket/, `Create the bucket "${bucket}", or correct ${table}.url.`],
    [/RequestTimeTooSkewed/, "Run NTP on the service's machine and on the store's."],
    [
      /Redirect|answered 30\d|Authorization\w+|Region/,
      `Set ${table}.s3_region to the bucket's, and check endpoint_url.`,
    ],
    [/answered 40[13]/, `Allow the store's key ${PERMISSIONS[check]} on the bucket "${bucket}".`],
    [/answered 507|Quota|StorageFull/, "Make room in the store, or raise the bucket's quota."],
    [/answered 501/, "Use a store that implements this part of S3."],
    [/answered 5/, "The store, or a proxy before it, is failing. Read its log."],
    [
      /range|expected \d+ bytes|other bytes/,
      `Have whatever stands at ${table}.endpoint_url pass Range and bodies on unchanged.`,
    ],
    [
      /certificate|SSL|TLS|EPROTO/i,
      `Check the scheme of ${table}.endpoint_url. For a private CA, set NODE_EXTRA_CA_CERTS.`,
    ],
    [UNKNOWN_HOST, `Correct the host in ${table}.endpoint_url${host}.`],
    [NOT_LISTENING, `Start the store, or correct the host and port in ${table}.endpoint_url.`],
    [SILENT, `See that no firewall drops connections to ${table}.endpoint_url, and that the store is not overloaded.`],
  ];
}

function folderCauses(table: string): Cause[] {
  return [
    [
      /should hold the store's id/,
      "Mount the store's disk there. To adopt a replaced disk, write that id into the file.",
    ],
    [/there is no folder|ENOTDIR|EEXIST/, `Mount or make the folder, or correct ${table}.url.`],
    [/EACCES|EPERM|EROFS/, "Let the service's user write to the folder, and mount it read-write."],
    [/ENOSPC|EDQUOT/, "Make room on the folder's disk."],
    [SILENT, "The filesystem hangs. Check its mount."],
  ];
}

export function adviseOnStore(settings: StoreSettings, check: string, problem: string): string {
  if (check === "copy")
    return "Allow UploadPartCopy, if the store has it. Without it, a changed file is uploaded whole.";
  const table = `stores.${settings.name}`;
  if (settings.type !== "s3") return fixFor(problem, folderCauses(table)) ?? `Check the folder in ${table}.url.`;
  const otherwise = `Check that ${table}.endpoint_url is the address of an S3 API that the service can reach.`;
  return fixFor(problem, bucketCauses(table, settings.location, check)) ?? otherwise;
}
