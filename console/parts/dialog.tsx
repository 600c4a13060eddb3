import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { WarmstartError } from "../../protocol/errors.ts";
import { asProblem } from "../api.ts";
import { refresh } from "../resource.ts";
import { Button } from "./marks.tsx";
import { Notice } from "./states.tsx";

interface DialogProps {
  title: string;
  submitLabel: string;
  cancelLabel?: string;
  /** Gets what was typed in a field, trimmed. If it throws, the dialog stays open and says why. */
  act(field: (name: string) => string): Promise<void>;
  onClose(): void;
  children: ComponentChildren;
}

/** Asks before a change. The browser keeps the focus inside, closes it on Escape, and gives the focus back. */
export function Dialog({ title, submitLabel, cancelLabel = "Cancel", act, onClose, children }: DialogProps): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const id = useId();
  const [{ isBusy, problem }, setState] = useState<{ isBusy?: boolean; problem?: WarmstartError }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);

  const submit = async (form: HTMLFormElement): Promise<void> => {
    const typed = new FormData(form);
    setState({ isBusy: true });
    try {
      await act((name) => String(typed.get(name) ?? "").trim());
      dialog.current?.close();
    } catch (error) {
      setState({ problem: asProblem(error) });
    }
    refresh();
  };
  return (
    // A request that has gone cannot be called back, so the dialog waits for its answer.
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose} onCancel={(event) => isBusy && event.preventDefault()}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void submit(event.currentTarget);
        }}
      >
        <h2 id={id}>{title}</h2>
        {children}
        {problem && <Notice tone="bad" message={problem.message} hint={problem.hint} />}
        <div class="actions">
          <Button
            label={cancelLabel}
            aria-disabled={Boolean(isBusy)}
            onClick={() => isBusy || dialog.current?.close()}
          />
          <button type="submit" class="primary" aria-disabled={Boolean(isBusy)}>
            {isBusy ? "Working…" : submitLabel}
          </button>
        </div>
      </form>
    </dialog>
  );
}

interface FieldProps {
  name: string;
  label: string;
  help?: string;
  placeholder?: string;
  isOptional?: boolean;
  isSecret?: boolean;
}

export function Field({ name, label, help, placeholder, isOptional, isSecret }: FieldProps): VNode {
  const id = useId();
  const input = { id, name, placeholder, required: !isOptional, "aria-describedby": help && `${id}-help` };
  return (
    <div class="field">
      <label for={id}>
        {label} {isOptional && <span class="note">optional</span>}
      </label>
      {isSecret ? (
        <input {...input} type="password" autocomplete="off" />
      ) : (
        <input {...input} type="text" autocomplete="off" autocapitalize="off" spellcheck={false} />
      )}
      {help && (
        <span id={`${id}-help`} class="note">
          {help}
        </span>
      )}
    </div>
  );
}
