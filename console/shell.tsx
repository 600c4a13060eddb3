import type { VNode } from "preact";
import { useCallback, useEffect, useRef, useState } from "preact/hooks";
import { formatClock } from "./format.ts";
import { EndpointPage } from "./pages/endpoint.tsx";
import { ModelPage, ModelsPage } from "./pages/models.tsx";
import { OverviewPage } from "./pages/overview.tsx";
import { UsagePage } from "./pages/usage.tsx";
import { VolumePage } from "./pages/volume.tsx";
import { VolumesPage } from "./pages/volumes.tsx";
import { Heading } from "./parts/layout.tsx";
import { Brand, Button, Icon } from "./parts/marks.tsx";
import { Empty } from "./parts/states.tsx";
import { refresh, type Staleness, StalenessContext } from "./resource.ts";
import { linkTo, type Route, useRoute } from "./routes.ts";
import { useSession } from "./session.ts";

const TABS = [
  { label: "Overview", href: linkTo.overview, sections: ["", "endpoints"] },
  { label: "Volumes", href: linkTo.volumes, sections: ["volumes"] },
  { label: "Models", href: linkTo.models, sections: ["models"] },
  { label: "Usage", href: linkTo.usage, sections: ["usage"] },
];

function Page({ route: { section, name, query } }: { route: Route }): VNode {
  const given = (field: string): string | undefined => query.get(field) || undefined;
  // A browser would take such a name for a step in the path, and ask another route.
  const isDots = name === "." || name === "..";
  if (section === "" || (section === "endpoints" && !name)) return <OverviewPage />;
  if (section === "volumes" && !name) return <VolumesPage />;
  if (section === "models" && !name) return <ModelsPage />;
  if (section === "usage") return <UsagePage />;
  if (name && !isDots) {
    if (section === "endpoints") return <EndpointPage name={name} />;
    if (section === "volumes") return <VolumePage name={name} folder={given("folder") ?? ""} />;
    if (section === "models") return <ModelPage name={name} version={given("version")} against={given("against")} />;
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

export function Shell({ onSignOut }: { onSignOut(): void }): VNode {
  const { identity } = useSession();
  const route = useRoute();
  const place = `${route.section}/${route.name}`;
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
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);

  return (
    <StalenessContext.Provider value={noteStaleness}>
      <Button label="Skip to content" class="skip" onClick={() => main.current?.focus()} />
      <header class="top">
        <Brand />
        <nav aria-label="Sections">
          {TABS.map(({ label, href, sections }) => (
            <a key={href} href={href} aria-current={sections.includes(route.section) ? "page" : undefined}>
              {label}
            </a>
          ))}
        </nav>
        <span class="who" title={`The key "${identity.name}" of the account "${identity.account}"`}>
          {identity.account} · {identity.role === "operator" ? "operator" : `${identity.name} (${identity.role})`}
        </span>
        <Button label="Sign out" class="quiet" onClick={onSignOut} />
      </header>
      {oldest && <StaleBanner {...oldest} />}
      <main ref={main} tabIndex={-1}>
        <Page key={place} route={route} />
      </main>
    </StalenessContext.Provider>
  );
}
