import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Notice } from "./states.tsx";

/** Says what an action did, given how things stand now, or nothing if that is no longer true. */
export type Outcome<T> = (now: T) => string | false | undefined;

export interface ActionProps<T> {
  onDone(outcome: Outcome<T>): void;
  onClose(): void;
}

/** The notice of the last action. It comes when `now` shows the change, and goes for good when it no longer does. */
export function useOutcome<T>(now: T | undefined): [notice: VNode | null, tell: (outcome: Outcome<T>) => void] {
  const [last, setLast] = useState<{ say: Outcome<T>; wasShown?: boolean } | undefined>(undefined);
  const notice = useRef<HTMLDivElement>(null);
  const message = now !== undefined && last?.say(now);
  useEffect(() => {
    if (!last) return;
    if (!message && last.wasShown) setLast((current) => (current === last ? undefined : current));
    if (message && !last.wasShown) notice.current?.scrollIntoView({ block: "nearest" });
    last.wasShown ||= Boolean(message);
  }, [last, message]);
  return [
    message ? (
      <div ref={notice}>
        <Notice tone="good" message={message} />
      </div>
    ) : null,
    (say) => setLast({ say }),
  ];
}
