import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId } from "preact/hooks";
import { go } from "../routes.ts";
import { Button } from "./marks.tsx";

interface HeadingProps {
  title: string;
  parent?: { label: string; href: string };
  note?: ComponentChildren;
  /** The page's actions. */
  children?: ComponentChildren;
}

export function Heading({ title, parent, note, children }: HeadingProps): VNode {
  useEffect(() => {
    document.title = `${title} · Warmstart`;
  }, [title]);
  return (
    <div class="heading">
      <div>
        <div class="trail">
          {parent && <a href={parent.href}>{parent.label}</a>}
          <h1>{title}</h1>
        </div>
        {note && <p class="note">{note}</p>}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

interface PanelProps {
  title: string;
  note?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Panel({ title, note, actions, children }: PanelProps): VNode {
  const id = useId();
  return (
    <section class="panel" aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {note && <span class="note">{note}</span>}
        <div class="actions">{actions}</div>
      </header>
      {children}
    </section>
  );
}

export interface Figure {
  label: string;
  value: ComponentChildren;
  isBad?: boolean;
  note?: ComponentChildren;
}

export function Figures({ figures }: { figures: Figure[] }): VNode {
  return (
    <dl class="figures">
      {figures.map(({ label, value, note, isBad }) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>
            <span class={isBad ? "value bad" : "value"}>{value}</span>
            {note && <span class="note">{note}</span>}
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** Those with no value are left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([label, value]) => (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

interface ChoiceProps {
  /** The parameter of the address that keeps it. */
  name: string;
  label: string;
  choices: readonly string[];
  chosen: string;
}

/** Another choice makes another list, so the page's main list begins again. */
export function Choice({ name, label, choices, chosen }: ChoiceProps): VNode {
  return (
    <fieldset class="choice" aria-label={label}>
      {choices.map((choice) => (
        <Button
          key={choice}
          label={choice}
          aria-pressed={choice === chosen}
          onClick={() => go({ [name]: choice, after: undefined })}
        />
      ))}
    </fieldset>
  );
}

export function SpanChoice({ spans, chosen }: { spans: readonly string[]; chosen: string }): VNode {
  return <Choice name="span" label="How far back" choices={spans} chosen={chosen} />;
}
