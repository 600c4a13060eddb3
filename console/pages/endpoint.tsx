import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Endpoint, Release } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { RollBackDialog } from "../dialogs/roll-back.tsx";
import { WarmDialog } from "../dialogs/warm.tsx";
import { ColdStartsPanel, useColdStarts } from "../panels/cold-starts.tsx";
import { RegionsPanel } from "../panels/regions.tsx";
import { ReleasesPanel } from "../panels/releases.tsx";
import { Traits } from "../panels/warm-grid.tsx";
import { Heading } from "../parts/layout.tsx";
import { Loaded, Notice } from "../parts/states.tsx";
import { useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayChangeEndpoint, useSession } from "../session.ts";
import { paceFor } from "../warmth.ts";

/** The dialog that is open: to warm, or to roll back to a release. */
type Question = "warm" | Release;

function Actions({ endpoint, ask }: { endpoint: Endpoint; ask(question: Question): void }): VNode {
  const { live, next, previous, regions } = endpoint;
  const button = (label: string, question: Question): VNode => (
    <button type="button" onClick={() => ask(question)}>
      {label}
    </button>
  );
  return (
    <>
      {regions.length > 0 && button("Warm", "warm")}
      {next && button("Cancel rollout", live)}
      {previous && button("Roll back", previous)}
    </>
  );
}

function Troubles({ endpoint: { regions, warnings } }: { endpoint: Endpoint }): VNode {
  return (
    <>
      {regions.map(({ region, live, next }) => {
        const [problem, waiting] = [next?.problem ?? live.problem, next?.waiting ?? live.waiting];
        if (problem) return <Notice key={region} tone="bad" message={`${region} is held.`} hint={problem} />;
        return waiting && <Notice key={region} tone="busy" message={`${region} is waiting.`} hint={waiting} />;
      })}
      {warnings.map((warning) => (
        <Notice key={warning} tone="bad" message={warning} />
      ))}
    </>
  );
}

function Description({ endpoint }: { endpoint: Endpoint }): VNode {
  const { models, lazy, pin, allow } = endpoint;
  const clauses = [
    `Mounts ${models.join(", ")}`,
    lazy && pin.length > 0 && `pins ${pin.join(", ")}`,
    allow.length > 0 && `allows ${allow.join(", ")}`,
  ];
  return (
    <span class="row">
      {clauses.filter(Boolean).join("; ")}
      <Traits endpoint={endpoint} />
    </span>
  );
}

function Details({ endpoint, onRollBack }: { endpoint: Endpoint; onRollBack?(to: Release): void }): VNode {
  const starts = useColdStarts(endpoint.name);
  return (
    <>
      <Troubles endpoint={endpoint} />
      <RegionsPanel endpoint={endpoint} />
      <ReleasesPanel endpoint={endpoint} starts={starts.data} onRollBack={onRollBack} />
      <ColdStartsPanel from={starts} endpoint={endpoint.name} />
    </>
  );
}

export function EndpointPage({ name }: { name: string }): VNode {
  const { identity } = useSession();
  const resource = useResource<Endpoint>(
    name,
    // Only the first look has users' buckets asked whether their objects have changed.
    (api, last) => api.get(at`/endpoints/${name}`, { poll: last !== undefined }),
    (endpoint) => paceFor([endpoint]),
  );
  const [question, ask] = useState<Question | undefined>(undefined);
  const [done, onDone] = useState("");
  const endpoint = resource.data;
  const mayChange = mayChangeEndpoint(identity, name);
  const outcome = { onDone, onClose: () => ask(undefined) };
  return (
    <>
      <Heading
        title={name}
        parent={{ label: "Endpoints", href: linkTo.overview }}
        note={endpoint && <Description endpoint={endpoint} />}
      >
        {endpoint && mayChange && <Actions endpoint={endpoint} ask={ask} />}
      </Heading>
      {done && <Notice tone="good" message={done} />}
      <Loaded from={resource}>
        {(endpoint) => <Details endpoint={endpoint} onRollBack={mayChange ? ask : undefined} />}
      </Loaded>
      {endpoint && question === "warm" && <WarmDialog endpoint={endpoint} {...outcome} />}
      {endpoint && typeof question === "object" && <RollBackDialog endpoint={endpoint} to={question} {...outcome} />}
    </>
  );
}
