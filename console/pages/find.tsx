// What the search box at the top of every page has found.
import type { VNode } from "preact";
import { nameOf } from "../../protocol/paths.ts";
import type { Match } from "../../protocol/wire/search.ts";
import { withQuery } from "../api.ts";
import { Heading } from "../parts/layout.tsx";
import { Badge } from "../parts/marks.tsx";
import { Empty, Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS, useGet } from "../resource.ts";
import { linkTo, useRoute } from "../routes.ts";

const MATCHES_OF_EACH_KIND = 20;
const WHERE =
  "It looks at the names of models, endpoints and volumes, and at files' paths, but not in your own buckets.";

function addressOf({ kind, name, volume, model = "", version }: Match): string {
  if (kind !== "file") return linkTo[kind](name);
  if (!volume) return linkTo.model(model, version, name);
  return linkTo.volume(volume, name.slice(0, Math.max(0, name.lastIndexOf("/"))), nameOf(name) || undefined);
}

function Matches({ search }: { search: string }): VNode {
  const found = useGet<{ items: Match[]; more: boolean }>(
    withQuery("/search", { search, limit: MATCHES_OF_EACH_KIND }),
    PACE_MS.never,
  );
  return (
    <Loaded from={found}>
      {({ items, more }) => (
        <>
          <Table
            rows={items}
            keyOf={addressOf}
            empty={{ title: `Nothing matches “${search}”`, text: WHERE }}
            columns={[
              { title: "Kind", cell: ({ kind }) => <Badge>{kind}</Badge> },
              { title: "Name", kind: "wide", cell: (match) => <a href={addressOf(match)}>{match.name}</a> },
              {
                title: "In",
                cell: ({ volume, model }) => <span class="note">{volume ? `vol://${volume}` : model}</span>,
              },
            ]}
          />
          {more && <p class="remark note">There may be others. Type more of the name.</p>}
        </>
      )}
    </Loaded>
  );
}

export function FindPage(): VNode {
  const search = useRoute().query.get("search");
  return (
    <>
      <Heading title="Find" />
      <div class="panel">
        {search ? <Matches search={search} /> : <Empty title="Type in the box above" text={WHERE} />}
      </div>
    </>
  );
}
