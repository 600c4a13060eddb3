// Small things that stand in a line or a cell.

import type { ComponentChildren, VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import type { MountedVersion } from "../../protocol/wire/plans.ts";
import { formatAge } from "../format.ts";
import { linkTo } from "../routes.ts";
import { Icon, type IconName } from "./icons.tsx";

export type Tone = "good" | "busy" | "bad" | "calm" | "plain";

export function Badge(props: { tone?: Tone; icon?: IconName; children: ComponentChildren }): VNode {
  return (
    <span class={`badge ${props.tone ?? "plain"}`}>
      {props.icon && <Icon name={props.icon} />}
      {props.children}
    </span>
  );
}

export function Age({ time }: { time: string }): VNode {
  return (
    <time dateTime={time} title={new Date(time).toString()}>
      {formatAge(Date.now() - Date.parse(time))}
    </time>
  );
}

export function None(): VNode {
  return <span class="faint">–</span>;
}

export function Links({ names, to }: { names: string[]; to(name: string): string }): VNode {
  if (names.length === 0) return <None />;
  return (
    <span class="row">
      {names.map((name) => (
        <a key={name} href={to(name)}>
          {name}
        </a>
      ))}
    </span>
  );
}

export function Tags({ tags }: { tags: string[] }): VNode {
  if (tags.length === 0) return <None />;
  return (
    <span class="row">
      {tags.map((tag) => (
        <Badge key={tag}>{tag}</Badge>
      ))}
    </span>
  );
}

/** `isPlain` leaves out the links. */
export function Mounts({ models, isPlain }: { models: MountedVersion[]; isPlain?: boolean }): VNode {
  return (
    <span class="row">
      {models.map(({ model, version, subdir }) => {
        const text = `${model}@${shortVersion(version)}`;
        return (
          <span key={`${text}=${subdir}`}>
            {isPlain ? text : <a href={linkTo.model(model, version)}>{text}</a>}
            {subdir && <span class="note"> in {subdir}/</span>}
          </span>
        );
      })}
    </span>
  );
}

/** Shares of a whole, side by side. The figures are always in the text beside it. */
export function Meter({ parts, whole }: { parts: { amount: number; paint: string }[]; whole: number }): VNode {
  return (
    <span class="meter" aria-hidden="true">
      {parts
        .filter(({ amount }) => amount > 0)
        .map(({ amount, paint }) => (
          <span key={paint} class={paint} style={{ width: `${(100 * amount) / Math.max(whole, amount)}%` }} />
        ))}
    </span>
  );
}

export function Legend({ entries }: { entries: { label: string; paint: string; value?: string }[] }): VNode {
  return (
    <ul class="legend">
      {entries.map(({ label, paint, value }) => (
        <li key={label}>
          <span class={`swatch ${paint}`} />
          {label} {value && <strong>{value}</strong>}
        </li>
      ))}
    </ul>
  );
}
