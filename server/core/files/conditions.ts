import { WarmstartError } from "../../../protocol/errors.ts";
import type { Place } from "../../../protocol/places.ts";
import { formatPlace } from "../../../protocol/places.ts";
import type { Condition } from "../../../protocol/wire/files.ts";

export function checkCondition(
  place: Place,
  current: { etag: string } | undefined,
  { ifAbsent, ifEtag }: Condition,
): void {
  const refuse = (state: string): WarmstartError =>
    new WarmstartError(
      "precondition_failed",
      `${formatPlace(place)} ${state}, so the condition fails and nothing was changed.`,
    );
  if (ifAbsent && current) throw refuse("exists already");
  if (ifEtag !== undefined && current?.etag !== ifEtag)
    throw refuse(current ? `has changed: its etag is ${current.etag}` : "is not there");
}
