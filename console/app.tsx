import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { WarmstartError } from "../protocol/errors.ts";
import { apiWith, asProblem } from "./api.ts";
import { SignIn } from "./pages/sign-in.tsx";
import { identify, type Session, SessionContext, storedKey } from "./session.ts";
import { Shell } from "./shell.tsx";

interface State {
  session?: Session;
  problem?: WarmstartError;
  isResuming?: boolean;
}

export function App(): VNode | null {
  const [{ session, problem, isResuming }, setState] = useState<State>({ isResuming: Boolean(storedKey.read()) });
  const signOut = (why?: WarmstartError): void => {
    storedKey.forget();
    setState({ problem: why });
  };
  const signIn = async (key: string): Promise<void> => {
    try {
      const identity = await identify(key);
      storedKey.keep(key);
      setState({ session: { identity, api: apiWith(key, signOut) } });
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
