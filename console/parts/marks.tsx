// Small things that stand in a line or a cell.
import type { ComponentChildren, ComponentProps, VNode } from "preact";
import { shortVersion } from "../../protocol/names.ts";
import type { MountedVersion } from "../../protocol/wire/plans.ts";
import { formatAge, formatSeconds } from "../format.ts";
import { linkTo } from "../routes.ts";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

/** Each state has a shape of its own, so that none is told by colour alone. */
const STROKES = {
  check: `${RING}M5.3 8.2l1.9 1.9l3.6-4`,
  turning: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  half: `${RING}M8 1.75v12.5`,
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  folder: "M2 3.5h4l1.5 2H14v7H2z",
};

export type IconName = keyof typeof STROKES;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class={`icon ${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={STROKES[name]} />
    </svg>
  );
}

export function Brand(): VNode {
  return (
    <span class="brand">
      <svg viewBox="0 0 24 24" aria-hidden="true">
        <rect width="24" height="24" rx="6" />
        <path d="M7 17v-3m5 3v-6.5M17 17V7" />
      </svg>
      Warmstart
    </span>
  );
}

export type Tone = "good" | "busy" | "bad" | "calm" | "plain";

export function Badge({ tone = "plain", children }: { tone?: Tone; children: ComponentChildren }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A button that submits no form. */
export function Button({ label, ...attributes }: { label: string } & ComponentProps<"button">): VNode {
  return (
    <button type="button" {...attributes}>
      {label}
    </button>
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

export function Seconds({ of }: { of?: number }): VNode {
  return of === undefined ? <None /> : <>{formatSeconds(of)}</>;
}

/** Items that wrap, or a dash if there are none. */
function row(items: VNode[]): VNode {
  return items.length > 0 ? <span class="row">{items}</span> : <None />;
}

export function Links({ names, to }: { names: string[]; to(name: string): string }): VNode {
  return row(
    names.map((name) => (
      <a key={name} href={to(name)}>
        {name}
      </a>
    )),
  );
}

export function Tags({ tags }: { tags: string[] }): VNode {
  return row(tags.map((tag) => <Badge key={tag}>{tag}</Badge>));
}

export function Labels({ labels }: { labels: Record<string, string> }): VNode {
  return row(
    Object.entries(labels).map(([name, value]) => (
      <span key={name}>
        <span class="note">{name}=</span>
        {value}
      </span>
    )),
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
