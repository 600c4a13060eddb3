import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { clamp, sum } from "../../protocol/quantities.ts";
import { Legend } from "../parts/marks.tsx";
import { Bars, Lines } from "./plots.tsx";
import { type Series, type Step, ticksUpTo } from "./series.ts";

const MOST_TIME_LABELS = 5;

interface ChartProps {
  title: string;
  /** Bars are stacked. */
  kind: "lines" | "bars";
  steps: Step[];
  series: Series[];
  format(value: number): string;
  formatTick?(value: number): string;
}

/** Its legend gives the figures of the step under the pointer. The arrow keys do the same, through a hidden slider. */
export function Chart({ title, kind, steps, series, format, formatTick = format }: ChartProps): VNode {
  const [pointedAt, pointAt] = useState<number | undefined>(undefined);
  const last = steps.length - 1;
  const index = Math.min(pointedAt ?? last, last);
  const heights =
    kind === "bars"
      ? steps.map((_, step) => sum(series, ({ values }) => values[step] ?? 0))
      : series.flatMap(({ values }) => values.map((value) => value ?? 0));
  const ticks = ticksUpTo(Math.max(...heights));
  const Plot = kind === "bars" ? Bars : Lines;
  const middleOf = (step: number): string => `${(100 * (step + 0.5)) / steps.length}%`;
  const shown = (value?: number): string => (value === undefined ? "–" : format(value));
  const when = [steps[index]?.label, steps[index]?.alarm].filter(Boolean).join(", ");
  const stride = Math.ceil(steps.length / MOST_TIME_LABELS);

  return (
    <figure class="chart">
      <figcaption>
        <h3>{title}</h3>
        <span class="note">{pointedAt !== undefined && when}</span>
      </figcaption>
      <div class="frame">
        <div class="scale" aria-hidden="true">
          {ticks.map((tick) => (
            <span key={tick} data-label={tick === 0 ? "0" : formatTick(tick)} />
          ))}
        </div>
        <div
          class="plot"
          onPointerMove={({ clientX, currentTarget }) => {
            const { left, width } = currentTarget.getBoundingClientRect();
            pointAt(clamp(Math.floor((steps.length * (clientX - left)) / width), 0, last));
          }}
          onPointerLeave={() => pointAt(undefined)}
        >
          {pointedAt !== undefined && (
            <span class="cursor" style={{ left: middleOf(index), width: `${100 / steps.length}%` }} />
          )}
          <Plot series={series} steps={steps.length} top={ticks.at(-1) ?? 1} />
          {steps.map(({ tick, alarm }, step) => (
            <span key={step} aria-hidden="true">
              {alarm && (
                <span class="alarm" style={{ left: middleOf(step) }}>
                  ×
                </span>
              )}
              {step % stride === stride >> 1 && (
                <span class="when" style={{ left: middleOf(step) }}>
                  {tick}
                </span>
              )}
            </span>
          ))}
          <input
            type="range"
            class="unseen"
            min={0}
            max={last}
            value={index}
            aria-label={`${title}, step by step`}
            aria-valuetext={`${when}: ${series.map(({ label, values }) => `${label} ${shown(values[index])}`).join(", ")}`}
            onInput={({ currentTarget }) => pointAt(currentTarget.valueAsNumber)}
            onFocus={() => pointAt(index)}
            onBlur={() => pointAt(undefined)}
          />
        </div>
      </div>
      <Legend
        entries={[
          ...series.map(({ label, paint, values, overall }) => ({
            label,
            paint: kind === "lines" ? `line ${paint}` : paint,
            value: shown(pointedAt === undefined ? overall : values[index]),
          })),
          ...(steps.some(({ alarm }) => alarm) ? [{ label: "Some failed", paint: "cross" }] : []),
        ]}
      />
    </figure>
  );
}
