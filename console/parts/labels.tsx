import type { VNode } from "preact";
import type { Version } from "../../protocol/wire/models.ts";
import { None } from "./marks.tsx";

export function Labels({ labels }: Pick<Version, "labels">): VNode {
  const entries = Object.entries(labels);
  if (entries.length === 0) return <None />;
  return (
    <span class="row">
      {entries.map(([name, value]) => (
        <span key={name}>
          <span class="note">{name}=</span>
          {value}
        </span>
      ))}
    </span>
  );
}
