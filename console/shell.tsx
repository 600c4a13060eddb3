import type { VNode } from "preact";
import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { formatClock } from "./format.ts";
import { AuditPage } from "./pages/audit.tsx";
import { EndpointPage } from "./pages/endpoint.tsx";
import { FindPage } from "./pages/find.tsx";
import { KeysPage } from "./pages/keys.tsx";
import { ModelPage } from "./pages/model.tsx";
import { ModelsPage } from "./pages/models.tsx";
import { OverviewPage } from "./pages/overview.tsx";
import { UsagePage } from "./pages/usage.tsx";
import { VolumePage } from "./pages/volume.tsx";
import { VolumesPage } from "./pages/volumes.tsx";
import { Heading } from "./parts/layout.tsx";
import { SearchBox } from "./parts/list.tsx";
import { Brand, Button, Icon } from "./parts/marks.tsx";
import { Empty } from "./parts/states.tsx";
import { refresh, type Staleness, StalenessContext } from "./resource.ts";
import { linkTo, type Route, RouteContext, useAddress } from "./routes.ts";
import { mayWrite, useSession } from "./session.ts";

const TABS = [
  { label: "Overview", href: linkTo.overview, sections: ["", "endpoints"] },
  { label: "Volumes", href: linkTo.volumes, sections: ["volumes"] },
  { label: "Models", href: linkTo.models, sections: ["models"] },
  { label: "Usage", href: linkTo.usage, sections: ["usage"] },
  { label: "Keys", href: linkTo.keys, sections: ["keys"], isForWriters: true },
  { label: "Audit", href: linkTo.audit(), sections: ["audit"] },
];

function Page({ route: { section, name } }: { route: Route }): VNode {
  // A browser would take such a name for a step in the path, and ask another route.
  const isDots = name === "." || name === "..";
  if (section === "" || (section === "endpoints" && !name)) return <OverviewPage />;
  if (section === "volumes" && !name) return <VolumesPage />;
  if (section === "models" && !name) return <ModelsPage />;
  if (section === "usage") return <UsagePage />;
  if (section === "keys") return <KeysPage />;
  if (section === "audit") return <AuditPage />;
  if (section === "find") return <FindPage />;
  if (name && !isDots) {
    if (section === "endpoints") return <EndpointPage name={name} />;
    if (section === "volumes") return <VolumePage name={name} />;
    if (section === "models") return <ModelPage name={name} />;
  }
  return (
    <>
      <Heading title="No such page" />
      <Empty title="The console has nothing at this address" text={<a href={linkTo.overview}>Go to the overview</a>} />
    </>
  );
}

function StaleBanner({ problem, loadedAt }: Staleness): VNode {
  return (
    <div class="banner" role="alert">
      <Icon name="alert" />
      <span>
        <strong>{problem.message}</strong> This page shows what it said at {formatClock(loadedAt)}, and keeps asking.
      </span>
      <Button label="Try now" onClick={refresh} />
    </div>
  );
}

/** Typing here opens the page of what is found. The key / leads here from anywhere. */
function Finder({ route: { section, query }, onEnter }: { route: Route; onEnter(): void }): VNode {
  const finder = useRef<HTMLElement>(null);
  const isOpen = section === "find";
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.key !== "/" || document.activeElement?.closest("input, textarea, select, dialog")) return;
      event.preventDefault();
      finder.current?.querySelector("input")?.focus();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
  return (
    <search ref={finder}>
      <SearchBox
        label="Find a model, endpoint or file"
        search={(isOpen && query.get("search")) || ""}
        onSearch={(text) => location[isOpen ? "replace" : "assign"](linkTo.find(text))}
        onEnter={onEnter}
      />
    </search>
  );
}

export function Shell({ onSignOut }: { onSignOut(): void }): VNode {
  const { identity } = useSession();
  const route = useAddress();
  // Another folder or subject is another page. Any other parameter changes only a part of one.
  const place = JSON.stringify([route.section, route.name, route.query.get("folder"), route.query.get("subject")]);
  const main = useRef<HTMLElement>(null);
  const [stale, setStale] = useState<Record<string, Staleness>>({});
  const noteStaleness = useCallback((id: string, staleness?: Staleness) => {
    setStale((all) => {
      const { [id]: before, ...others } = all;
      return staleness ? { ...others, [id]: staleness } : before ? others : all;
    });
  }, []);
  const [oldest] = Object.values(stale).sort((a, b) => a.loadedAt - b.loadedAt);

  // A new page begins at its top, for the eye and for the keyboard alike. The first one begins at the skip link.
  const lastPlace = useRef(place);
  useEffect(() => {
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    const isTyping = route.section === "find" && document.activeElement?.closest("search");
    if (!isTyping) main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place, route.section]);

  return (
    <StalenessContext.Provider value={noteStaleness}>
      <Button label="Skip to content" class="skip" onClick={() => main.current?.focus()} />
      <header class="top">
        <Brand />
        <nav aria-label="Sections">
          {TABS.filter(({ isForWriters }) => !isForWriters || mayWrite(identity)).map(({ label, href, sections }) => (
            <a key={href} href={href} aria-current={sections.includes(route.section) ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <Finder route={route} onEnter={() => main.current?.focus()} />
        <span class="who" title={`The key "${identity.name}" of the account "${identity.account}"`}>
          {identity.account} · {identity.role === "operator" ? "operator" : `${identity.name} (${identity.role})`}
        </span>
        <Button label="Sign out" class="quiet" onClick={onSignOut} />
      </header>
      {oldest && <StaleBanner {...oldest} />}
      <main ref={main} tabIndex={-1}>
        <RouteContext.Provider value={route}>
          <Page key={place} route={route} />
        </RouteContext.Provider>
      </main>
    </StalenessContext.Provider>
  );
}
