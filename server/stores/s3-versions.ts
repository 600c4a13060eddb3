import type { LifecycleRule } from "@aws-sdk/client-s3";

/** What becomes of a deleted object in a bucket that keeps versions. */
export type DeletedObjects = { kept: "days"; days: number } | { kept: "forever" } | { kept: "unknown"; reason: string };

/** What a bucket's lifecycle rules do to the deleted objects below a prefix. */
export function fateOfDeleted(rules: LifecycleRule[], prefix: string): DeletedObjects {
  // GCS has rules of its own kind, with conditions and no status.
  if (rules.some(({ Status }) => Status === undefined)) return { kept: "unknown", reason: "they are not in S3's form" };
  const days = rules.flatMap(({ Status, Prefix, Filter, NoncurrentVersionExpiration: expiration }) => {
    const filter = { ...Filter, ...Filter?.And };
    const takesAll =
      prefix.startsWith(filter.Prefix ?? Prefix ?? "") &&
      !(filter.Tag?.Key || filter.Tags?.length || filter.ObjectSizeGreaterThan || filter.ObjectSizeLessThan);
    // A key is written once, so a rule that spares the newest old version spares the only one.
    if (Status !== "Enabled" || !takesAll || expiration?.NewerNoncurrentVersions) return [];
    return expiration?.NoncurrentDays ?? [];
  });
  return days.length > 0 ? { kept: "days", days: Math.min(...days) } : { kept: "forever" };
}
