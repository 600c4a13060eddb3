// Small things that stand in a line or a cell.
import type { ComponentChildren, ComponentProps, VNode } from "preact";
import { useState } from "preact/hooks";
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
  cut: `${RING}M3.6 3.6l8.8 8.8`,
  half: `${RING}M8 1.75v12.5`,
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 1 0 0-9M10.3 10.3L14 14",
  down: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  bin: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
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

export function IconButton({ icon, label, onClick }: { icon: IconName; label: string; onClick(): void }): VNode {
  return (
    <button type="button" class="quiet" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

/** A page that is not served over HTTPS has no clipboard, but a click still selects all of the text. */
export function Copyable({ label, text }: { label: string; text: string }): VNode {
  const [copied, setCopied] = useState("");
  const copy = (): Promise<void> => navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <figure class="copyable" aria-label={label}>
      <span class="note">{label}</span>
      {isSecureContext && <Button label={copied === text ? "Copied" : "Copy"} class="quiet" onClick={copy} />}
      <pre>{text}</pre>
    </figure>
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

export function Seconds({ of }: { of?: number }): VNode | string {
  return of === undefined ? <None /> : formatSeconds(of);
}

/** More than this would make a cell taller than the rows around it. */
const MOST_IN_A_ROW = 4;

/** Items that wrap, or a dash if there are none. The rest of a long list is folded away. */
function row(items: VNode[]): VNode {
  if (items.length === 0) return <None />;
  const rest = items.length > MOST_IN_A_ROW + 1 ? items.slice(MOST_IN_A_ROW) : [];
  return (
    <div class="row">
      {items.slice(0, items.length - rest.length)}
      {rest.length > 0 && (
        <details class="rest">
          <summary class="note">and {rest.length} more</summary>
          <div class="row">{rest}</div>
        </details>
      )}
    </div>
  );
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
  return row(
    models.map(({ model, version, subdir }) => {
      const text = `${model}@${shortVersion(version)}`;
      return (
        <span key={`${text}=${subdir}`}>
          {isPlain ? text : <a href={linkTo.model(model, version)}>{text}</a>}
          {subdir && <span class="note"> in {subdir}/</span>}
        </span>
      );
    }),
  );
}
