import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { WarmstartError } from "../../protocol/errors.ts";
import { asProblem } from "../api.ts";
import { Form, wrongField } from "../form.ts";
import { refresh } from "../resource.ts";
import { WrongFieldContext } from "./fields.tsx";
import { Button, Copyable } from "./marks.tsx";
import { Notice } from "./states.tsx";

/** A dialog goes on showing, and acts on, what was there when it opened. */
export function useAsOpened<T>(value: T): T {
  return useState(value)[0];
}

interface ModalProps {
  title: string;
  /** Asked on Escape. */
  mayClose?(): boolean;
  onClose(): void;
  children: ComponentChildren;
}

/** The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Modal({ title, mayClose = () => true, onClose, children }: ModalProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>(".field > :is(input, select, textarea), .actions > button")?.focus();
  }, []);
  return (
    <dialog
      ref={dialog}
      aria-labelledby={id}
      onClose={onClose}
      onCancel={(event) => mayClose() || event.preventDefault()}
    >
      <h2 id={id}>{title}</h2>
      {children}
    </dialog>
  );
}

interface DialogProps {
  title: string;
  submitLabel: string;
  cancelLabel?: string;
  /** The command that does the same. It never holds a secret. */
  command(form: Form): string;
  /** Says so if what the dialog shows is no longer true. It then does nothing but close. */
  outdated?(form: Form): string | false | undefined;
  /** If it throws, the dialog stays open and says why. */
  act(form: Form, signal: AbortSignal): Promise<void>;
  /** `act` heeds its signal. Any other request cannot be called back, so the dialog waits for its answer. */
  canStop?: boolean;
  onClose(): void;
  children: ComponentChildren | ((form: Form) => ComponentChildren);
}

function checkFilledIn(element: HTMLFormElement): void {
  const blank = [...element.querySelectorAll<HTMLInputElement>("[required]")].find(({ value }) => !value.trim());
  if (blank) throw wrongField(blank.name, blank.type === "file" ? "Choose a file." : "Fill this in.");
}

/** Asks before a change. */
export function Dialog(props: DialogProps): VNode {
  const { title, submitLabel, cancelLabel = "Cancel", command, act, canStop, onClose, children } = props;
  const element = useRef<HTMLFormElement>(null);
  const [form, setForm] = useState(new Form());
  const [edits, setEdits] = useState(0);
  const [state, setState] = useState<{ isBusy?: boolean; problem?: WarmstartError; field?: string }>({});
  const [closing] = useState(new AbortController());
  const { isBusy = false, problem, field } = state;
  // Its own change would outdate it too, before the answer has come.
  const outdated = !isBusy && props.outdated?.(form);
  const mayClose = (): boolean => canStop || !isBusy;
  const close = (): void => element.current?.closest("dialog")?.close();
  const read = (): Form => new Form(new FormData(element.current ?? undefined));
  const controlNamed = (name = ""): HTMLElement | null | undefined =>
    element.current?.querySelector<HTMLElement>(`[name="${CSS.escape(name)}"]`);

  // An edit may add fields or take some away, so the form is read again once that has been drawn.
  useLayoutEffect(() => setForm(read()), [edits]);
  useEffect(() => () => closing.abort(), []);
  useLayoutEffect(() => {
    controlNamed(field)?.closest("details")?.setAttribute("open", "");
    controlNamed(field)?.focus();
    element.current?.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
  }, [problem, outdated]);

  const submit = async (target: HTMLFormElement): Promise<void> => {
    const typed = read();
    setState({ isBusy: true });
    try {
      checkFilledIn(target);
      await act(typed, closing.signal);
      close();
    } catch (error) {
      const problem = asProblem(error);
      const field = typed.fieldOf(problem);
      setState({ problem, field: controlNamed(field) ? field : undefined });
    }
    refresh();
  };
  return (
    <Modal title={title} mayClose={mayClose} onClose={onClose}>
      <form
        ref={element}
        noValidate
        onInput={() => {
          setForm(read());
          setEdits(edits + 1);
        }}
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy && !outdated) void submit(event.currentTarget);
        }}
      >
        <WrongFieldContext.Provider value={state}>
          {typeof children === "function" ? children(form) : children}
        </WrongFieldContext.Provider>
        {outdated && <Notice tone="bad" message={outdated} hint="Close this, and look again." />}
        {problem && !field && !outdated && <Notice tone="bad" message={problem.message} hint={problem.hint} />}
        <footer class="stack">
          {!outdated && <Copyable label="The same as a command" text={command(form)} />}
          <div class="actions">
            <Button
              label={outdated ? "Close" : cancelLabel}
              aria-disabled={!mayClose()}
              onClick={() => mayClose() && close()}
            />
            <button type="submit" class="primary" aria-disabled={isBusy || Boolean(outdated)}>
              {isBusy ? "Working…" : submitLabel}
            </button>
          </div>
        </footer>
      </form>
    </Modal>
  );
}
