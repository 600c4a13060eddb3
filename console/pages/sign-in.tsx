import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { WarmstartError } from "../../protocol/errors.ts";
import { Field } from "../parts/field.tsx";
import { Brand } from "../parts/icons.tsx";
import { Notice } from "../parts/states.tsx";

export function SignIn({ problem, onKey }: { problem?: WarmstartError; onKey(key: string): Promise<void> }): VNode {
  const form = useRef<HTMLFormElement>(null);
  const [isBusy, setBusy] = useState(false);
  useLayoutEffect(() => {
    document.title = "Sign in · Warmstart";
    form.current?.querySelector("input")?.select();
    form.current?.querySelector("input")?.focus();
  }, [problem]);

  return (
    <main class="sign-in">
      <Brand />
      <form
        ref={form}
        class="panel"
        onSubmit={async (event) => {
          event.preventDefault();
          if (isBusy) return;
          setBusy(true);
          await onKey(String(new FormData(event.currentTarget).get("key")).trim());
          setBusy(false);
        }}
      >
        <h1>Sign in</h1>
        <Field name="key" label="Key" help="A read, write or operator's key. It stays in this tab." isSecret />
        {problem && !isBusy && <Notice tone="bad" message={problem.message} />}
        <button type="submit" class="primary" aria-disabled={isBusy}>
          Sign in
        </button>
      </form>
      <p class="note">
        To make a key:
        <br />
        <code>warmstart key create on-call --role read</code>
      </p>
    </main>
  );
}
