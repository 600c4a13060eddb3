// What stands in for data that is on its way, refused or absent.

import type { ComponentChildren, VNode } from "preact";
import { type Resource, refresh } from "../resource.ts";
import { Button, Icon } from "./marks.tsx";

/** The service's messages put commands between backticks. One that is quoted for the shell does not end the command. */
export function withCode(text: string): ComponentChildren {
  return text
    .split(/`(warmstart(?:[^`'\\]|\\.|'[^']*')*|warmstart[^`]*)`/)
    .map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece));
}

interface NoticeProps {
  tone: "good" | "busy" | "bad";
  message: string;
  hint?: string;
  children?: ComponentChildren;
}

export function Notice({ tone, message, hint, children }: NoticeProps): VNode {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={tone === "good" ? "check" : "alert"} />
      <p>
        {withCode(message)} {hint && <span class="hint">{withCode(hint)}</span>}
      </p>
      {children}
    </div>
  );
}

export function Loaded<T>({ from, children }: { from: Resource<T>; children(data: T): ComponentChildren }): VNode {
  if (from.data !== undefined) return <>{children(from.data)}</>;
  if (from.problem)
    return (
      <Notice tone="bad" message={from.problem.message} hint={from.problem.hint}>
        <Button label="Try again" onClick={refresh} />
      </Notice>
    );
  return (
    <p class="loading" role="status">
      <Icon name="turning" /> Loading
    </p>
  );
}

export interface EmptyProps {
  title: string;
  /** What to type to change that. */
  command?: string;
  text?: ComponentChildren;
}

export function Empty({ title, command, text }: EmptyProps): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {text && <p>{text}</p>}
      {command && <pre>{command}</pre>}
    </div>
  );
}
