// The entry point: the sign-in form until there is a session, and then the shell.
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { WarmstartError } from "../protocol/errors.ts";
import { Api, asProblem } from "./api.ts";
import { Field } from "./parts/fields.tsx";
import { Brand } from "./parts/marks.tsx";
import { Notice } from "./parts/states.tsx";
import { identify, type Session, SessionContext, storedKey } from "./session.ts";
import { Shell } from "./shell.tsx";

function SignIn({ problem, onKey }: { problem?: WarmstartError; onKey(key: string): Promise<void> }): VNode {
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
        <Field name="key" label="Key" help="A read, write or operator's key. It stays in this tab." kind="secret" />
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

interface State {
  session?: Session;
  problem?: WarmstartError;
  isResuming?: boolean;
}

function App(): VNode | null {
  const [{ session, problem, isResuming }, setState] = useState<State>({ isResuming: Boolean(storedKey.read()) });
  const signOut = (why?: WarmstartError): void => {
    storedKey.forget();
    setState({ problem: why });
  };
  const signIn = async (key: string): Promise<void> => {
    try {
      const identity = await identify(key);
      storedKey.keep(key);
      setState({ session: { identity, api: new Api(key, signOut) } });
    } catch (error) {
      const why = asProblem(error);
      // A service that is away says nothing about the key, so the next reload tries it again.
      if (why.code === "unauthorized") storedKey.forget();
      setState({ problem: why });
    }
  };
  useEffect(() => {
    const key = storedKey.read();
    if (key) void signIn(key);
  }, []);

  if (isResuming) return null;
  if (!session) return <SignIn problem={problem} onKey={signIn} />;
  return (
    <SessionContext.Provider value={session}>
      <Shell onSignOut={() => signOut()} />
    </SessionContext.Provider>
  );
}

render(<App />, document.body.appendChild(document.createElement("div")));
