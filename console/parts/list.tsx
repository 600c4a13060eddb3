import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { counted } from "../../protocol/quantities.ts";
import type { List } from "../lists.ts";
import { Panel } from "./layout.tsx";
import { Button, Icon } from "./marks.tsx";
import { Empty, type EmptyProps, Loaded } from "./states.tsx";

/** Long enough that a word which is being typed costs one request. */
const TYPING_PAUSE_MS = 200;

interface SearchBoxProps {
  label: string;
  placeholder?: string;
  search: string;
  onSearch(text: string): void;
  onEnter?(): void;
}

export function SearchBox({ label, placeholder = label, search, onSearch, onEnter }: SearchBoxProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  const typing = useRef({ timer: 0, sent: "", onSearch });
  typing.current.onSearch = onSearch;
  const send = (): void => {
    const text = input.current?.value.trim() ?? "";
    clearTimeout(typing.current.timer);
    if (text !== typing.current.sent) typing.current.onSearch(text);
    typing.current.sent = text;
  };
  // The box follows the address, as after Back, but the echo of its own search must not undo what was typed since.
  useEffect(() => {
    if (input.current && search !== typing.current.sent) input.current.value = search;
    typing.current.sent = search;
  }, [search]);
  useEffect(() => () => clearTimeout(typing.current.timer), []);
  return (
    <span class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={placeholder}
        autocapitalize="off"
        spellcheck={false}
        onInput={() => {
          clearTimeout(typing.current.timer);
          typing.current.timer = window.setTimeout(send, TYPING_PAUSE_MS);
        }}
        onKeyDown={({ key }) => {
          if (key !== "Enter") return;
          send();
          onEnter?.();
        }}
      />
    </span>
  );
}

/** Its buttons are never `disabled`, which would drop the keyboard's focus at the last page. */
function Pager({ page, next, previous }: List<unknown>): VNode | null {
  const pager = useRef<HTMLDivElement>(null);
  const lastPage = useRef(page);
  // A new page is read from its top.
  useEffect(() => {
    const panel = pager.current?.closest(".panel");
    if (page !== lastPage.current && panel && panel.getBoundingClientRect().top < 0) panel.scrollIntoView();
    lastPage.current = page;
  }, [page]);
  if (!next && !previous && page === 1 && !pager.current?.contains(document.activeElement)) return null;
  return (
    <div class="pager" ref={pager}>
      <span class="note" aria-live="polite">
        Page {page}
      </span>
      <Button label="Previous" aria-disabled={!previous} onClick={previous} />
      <Button label="Next" aria-disabled={!next} onClick={next} />
    </div>
  );
}

interface ListPanelProps<T> {
  title: string;
  /** What one row is. */
  noun: string;
  list: List<T>;
  note?: ComponentChildren;
  actions?: ComponentChildren;
  /** Stands in for a list that has no rows at all. */
  empty?: EmptyProps;
  children(rows: T[]): ComponentChildren;
}

/** Every list that can grow long is one of these, with its count, its search and its pages. */
export function ListPanel<T>(props: ListPanelProps<T>): VNode {
  const { title, noun, list, note, actions, empty, children } = props;
  const { count, search, onSearch } = list;
  const content = (rows: T[]): ComponentChildren => {
    if (rows.length > 0) return children(rows);
    if (list.next || list.previous) return <Empty title="Nothing on this page" />;
    return search || !empty ? <Empty title={search ? `Nothing matches “${search}”` : "None"} /> : <Empty {...empty} />;
  };
  const amount = count && `${count.more ? "At least " : ""}${counted(count.total, noun)}`;
  return (
    <Panel
      title={title}
      note={
        <span class="row">
          {count && (count.total > 0 || search) && (
            <span class="count" aria-live="polite">
              {amount}
            </span>
          )}
          {note && <span>{note}</span>}
        </span>
      }
      actions={
        <>
          {actions}
          <SearchBox label={`Search ${title.toLowerCase()}`} placeholder="Search" search={search} onSearch={onSearch} />
        </>
      }
    >
      <Loaded from={list}>{content}</Loaded>
      <Pager {...list} />
    </Panel>
  );
}
