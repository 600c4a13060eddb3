import type { VNode } from "preact";
import type { EndpointOverview, RegionStatus } from "../../protocol/wire/endpoints.ts";
import { Badge, None } from "../parts/marks.tsx";
import { WarmthCell } from "../parts/warmth-cell.tsx";
import { linkTo } from "../routes.ts";
import { stateOf } from "../warmth.ts";

export function Traits({ endpoint: { next, rolledBack, lazy } }: { endpoint: EndpointOverview }): VNode {
  return (
    <>
      {next && <Badge tone="busy">rolling out</Badge>}
      {rolledBack && <Badge tone="calm">rolled back</Badge>}
      {lazy && <Badge>lazy</Badge>}
    </>
  );
}

/** During a rollout a cell follows the next release, and says how the live one stands. */
function Cell({ status }: { status?: RegionStatus }): VNode {
  if (!status)
    return (
      <div class="warmth absent">
        <None />
        <span class="unseen">Not kept here</span>
      </div>
    );
  const { live, next } = status;
  return <WarmthCell warmth={next ?? live} note={next && `live: ${stateOf(live)}`} />;
}

export function WarmGrid({ endpoints }: { endpoints: EndpointOverview[] }): VNode {
  const names = [...new Set(endpoints.flatMap(({ regions }) => regions.map(({ region }) => region)))].sort();
  return (
    <div class="scroller">
      <table class="grid" style={{ "--regions": names.length }}>
        <thead>
          <tr>
            <th scope="col">Endpoint</th>
            {names.map((name) => (
              <th key={name} scope="col">
                <div class="region">
                  <span>{name}</span>
                </div>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {endpoints.map((endpoint) => (
            <tr key={endpoint.name}>
              <th scope="row">
                <span class="row">
                  <a href={linkTo.endpoint(endpoint.name)}>{endpoint.name}</a>
                  <Traits endpoint={endpoint} />
                </span>
                <span class="note">{endpoint.models.join(", ")}</span>
              </th>
              {endpoint.regions.length === 0 ? (
                <td colSpan={names.length || 1} class="note">
                  It has no regions, so workers read from the home volume.
                </td>
              ) : (
                names.map((name) => (
                  <td key={name}>
                    <Cell status={endpoint.regions.find(({ region }) => region === name)} />
                  </td>
                ))
              )}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
