import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { clamp, sum } from "../../protocol/quantities.ts";
import { Legend } from "./meter.tsx";

const MOST_GAPS = 4;
const MOST_TIME_LABELS = 5;

/** Where bytes come from, nearest first. Each looks the same in every chart. */
export const SOURCES = {
  disk: { label: "Disk", paint: "paint-4" },
  network: { label: "Network", paint: "paint-1" },
  global: { label: "Global", paint: "paint-2" },
  external: { label: "External", paint: "paint-3" },
};

export const SOURCE_NAMES = Object.keys(SOURCES) as (keyof typeof SOURCES)[];

export interface Series {
  label: string;
  /** The class that gives it a colour and a pattern. */
  paint: string;
  /** One for each step, or nothing where nothing was measured. */
  values: (number | undefined)[];
  /** Over all the steps. */
  overall?: number;
}

export interface Step {
  /** Short, for the axis. */
  tick: string;
  label: string;
  /** Marks the step, and is said beside its label. */
  alarm?: string;
}

/** Round values from zero up to at least `most`. */
function ticksUpTo(most: number): number[] {
  if (!(most > 0)) return [0, 1];
  const rough = most / MOST_GAPS;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil(most / gap) + 1 }, (_, index) => index * gap);
}

interface PlotProps {
  series: Series[];
  steps: number;
  top: number;
}

/** A line breaks where nothing was measured, and a value with no neighbour is a dot. */
function Lines({ series, steps, top }: PlotProps): VNode {
  return (
    <svg viewBox={`0 0 ${steps} 100`} preserveAspectRatio="none" aria-hidden="true">
      {series.map(({ label, paint, values }) => {
        const points = values.flatMap((value, step) => {
          if (value === undefined) return [];
          const isFirst = values[step - 1] === undefined;
          const place = `${step + 0.5} ${100 - (100 * value) / top}`;
          return { place, isFirst, isAlone: isFirst && values[step + 1] === undefined };
        });
        const line = points.map(({ place, isFirst }) => (isFirst ? "M" : "L") + place);
        const dots = points.map(({ place, isAlone }) => (isAlone ? `M${place}h0` : ""));
        return (
          <g key={label} class={paint}>
            <path d={line.join("")} />
            <path d={dots.join("")} class="dots" />
          </g>
        );
      })}
    </svg>
  );
}

function Bars({ series, steps, top }: PlotProps): VNode {
  return (
    <div class="bars">
      {Array.from({ length: steps }, (_, step) => (
        <div key={step}>
          {series.map(({ label, paint, values }) => (
            <span key={label} class={paint} style={{ height: `${(100 * (values[step] ?? 0)) / top}%` }} />
          ))}
        </div>
      ))}
    </div>
  );
}

interface ChartProps {
  title: string;
  /** Bars are stacked. */
  kind: "lines" | "bars";
  steps: Step[];
  series: Series[];
  format(value: number): string;
  formatTick?(value: number): string;
}

/** Its legend gives the figures of the step that is pointed at or tapped. The arrow keys do the same, through a hidden slider. */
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
  const follow = ({ clientX, currentTarget }: { clientX: number; currentTarget: Element }): void => {
    const { left, width } = currentTarget.getBoundingClientRect();
    pointAt(clamp(Math.floor((steps.length * (clientX - left)) / width), 0, last));
  };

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
          onPointerDown={follow}
          onPointerMove={follow}
          // A finger leaves as soon as it is lifted, and its step stays on show.
          onPointerLeave={({ pointerType }) => pointerType === "touch" || pointAt(undefined)}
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
