import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { Pages, Paging } from "../resource.ts";
import { Button } from "./marks.tsx";
import { Empty, type EmptyProps, Loaded } from "./states.tsx";

export interface Column<T> {
  title: string;
  cell(row: T): ComponentChildren;
  /** `number` is set to the right, `wide` takes the room that is left and wraps, and `action` hides its title. */
  kind?: "number" | "wide" | "action";
  /** A narrow screen does without it. */
  isMinor?: boolean;
}

interface TableProps<T> {
  columns: (Column<T> | false)[];
  keyOf(row: T): string;
  isCurrent?(row: T): boolean;
  /** Stands in for a table that has no rows on any page. */
  empty?: EmptyProps;
}

/** A table of a list that is all here, with `pageSize` rows at a time if that is given. */
export function Table<T>({ rows, pageSize, ...props }: TableProps<T> & { rows: T[]; pageSize?: number }): VNode {
  return <TablePage {...props} {...useSlices(rows, pageSize ?? Math.max(1, rows.length))} />;
}

/** A table of a list that the service sends a page at a time. */
export function PagedTable<T>({ from, ...props }: TableProps<T> & { from: Pages<T> }): VNode {
  return <Loaded from={from}>{(rows) => <TablePage {...props} rows={rows} paging={from.paging} />}</Loaded>;
}

function TablePage<T>(props: TableProps<T> & { rows: T[]; paging: Paging }): VNode {
  const { rows, columns, keyOf, isCurrent, empty, paging } = props;
  if (empty && rows.length === 0 && !paging.previous && !paging.next) return <Empty {...empty} />;
  const shown = columns.filter((column) => column !== false);
  return (
    <>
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
            {rows.map((row) => (
              <tr key={keyOf(row)} aria-current={isCurrent?.(row) || undefined}>
                {shown.map(({ title, kind, isMinor, cell }) => (
                  <td key={title} class={kind} data-minor={isMinor}>
                    {cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <Pager {...paging} />
    </>
  );
}

/** Its buttons are never `disabled`, which would drop the keyboard's focus at the last page. */
export function Pager({ number, next, previous }: Paging): VNode | null {
  if (!next && !previous) return null;
  return (
    <div class="pager">
      <span class="note" aria-live="polite">
        Page {number}
      </span>
      <Button label="Previous" aria-disabled={!previous} onClick={previous} />
      <Button label="Next" aria-disabled={!next} onClick={next} />
    </div>
  );
}

/** Pages of a list that is all here. */
export function useSlices<T>(all: T[], size: number): { rows: T[]; paging: Paging } {
  const [wanted, setWanted] = useState(1);
  const last = Math.max(1, Math.ceil(all.length / size));
  const number = Math.min(wanted, last);
  const next = number < last ? () => setWanted(number + 1) : undefined;
  const previous = number > 1 ? () => setWanted(number - 1) : undefined;
  return { rows: all.slice((number - 1) * size, number * size), paging: { number, next, previous } };
}
