import type { ComponentChildren, VNode } from "preact";
import { Empty, type EmptyProps } from "./states.tsx";

export interface Column<T> {
  title: string;
  cell(row: T): ComponentChildren;
  /** `number` is set to the right, `wide` takes the room that is left, and `action` hides its title. */
  kind?: "number" | "wide" | "action";
  /** A narrow screen does without it. */
  isMinor?: boolean;
}

interface TableProps<T> {
  rows: T[];
  columns: (Column<T> | false)[];
  /** Needed where a row holds a link or a button, which must not become another row's as the list changes. */
  keyOf?(row: T): string;
  isCurrent?(row: T): boolean;
  empty?: EmptyProps;
}

export function Table<T>({ rows, columns, keyOf, isCurrent, empty }: TableProps<T>): VNode {
  if (empty && rows.length === 0) return <Empty {...empty} />;
  const shown = columns.filter((column) => column !== false);
  return (
    <div class="scroller">
      <table>
        <thead>
          <tr>
            {shown.map(({ title, kind, isMinor }) => (
              <th key={title} scope="col" class={kind} data-minor={isMinor}>
                <span class={kind === "action" ? "unseen" : undefined}>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={keyOf?.(row) ?? index} aria-current={isCurrent?.(row) || undefined}>
              {shown.map(({ title, kind, isMinor, cell }) => (
                <td key={title} class={kind} data-minor={isMinor}>
                  {kind ? cell(row) : <div class="text">{cell(row)}</div>}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
