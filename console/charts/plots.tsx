import type { VNode } from "preact";
import type { Series } from "./series.ts";

export interface PlotProps {
  series: Series[];
  steps: number;
  top: number;
}

/** A line breaks where nothing was measured, and a value with no neighbour is a dot. */
export function Lines({ series, steps, top }: PlotProps): VNode {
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

export function Bars({ series, steps, top }: PlotProps): VNode {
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
