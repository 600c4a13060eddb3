import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isBareName, shortVersion } from "../../protocol/names.ts";
import { formatSize, withCommas } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Model, Version, VersionDetail } from "../../protocol/wire/models.ts";
import { type Api, at } from "../api.ts";
import { usePages } from "../lists.ts";
import { Heading } from "../parts/layout.tsx";
import { ListPanel } from "../parts/list.tsx";
import { Age, Badge, Button, Labels, Tags } from "../parts/marks.tsx";
import { useOutcome } from "../parts/outcome.tsx";
import { Loaded } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { useResource } from "../resource.ts";
import { linkTo, useRoute } from "../routes.ts";
import { mayDeploy, mayTag, useSession } from "../session.ts";
import { DeployDialog } from "./deploy-dialog.tsx";
import { TagDialog } from "./tag-dialog.tsx";
import { DifferencesPanel, useVersionLink, VersionPanels } from "./version.tsx";

const VERSIONS_PER_PAGE = 10;

interface VersionsProps {
  shown: Version;
  against?: string;
  /** Left out for a key that may move no tag of it. */
  onTag?(version: string): void;
}

function VersionsPanel({ shown, against, onTag }: VersionsProps): VNode {
  const list = usePages<Version>("", {
    path: at`/models/${shown.model}/versions`,
    query: { limit: VERSIONS_PER_PAGE },
  });
  const linkFor = useVersionLink(shown.model);
  const actions = ({ version }: Version): VNode => (
    <span class="actions">
      {version === shown.version ? (
        <Badge tone="calm">shown</Badge>
      ) : against && version.startsWith(against) ? (
        <Badge tone="calm">compared</Badge>
      ) : (
        <a href={linkFor(shown.version, version)} aria-label={`Compare with ${shortVersion(version)}`}>
          Compare
        </a>
      )}
      {onTag && <Button label="Tag" aria-label={`Tag ${shortVersion(version)}`} onClick={() => onTag(version)} />}
    </span>
  );
  return (
    <ListPanel title="Versions" noun="version" list={list} note="The newest first">
      {(rows) => (
        <Table
          rows={rows}
          keyOf={({ version }) => version}
          isCurrent={({ version }) => version === shown.version}
          columns={[
            {
              title: "Version",
              cell: ({ version }) => (
                <a class="id" href={linkFor(version)}>
                  {shortVersion(version)}
                </a>
              ),
            },
            { title: "Tags", cell: ({ tags }) => <Tags tags={tags} /> },
            { title: "Labels", isMinor: true, kind: "wide", cell: ({ labels }) => <Labels labels={labels} /> },
            { title: "Files", isMinor: true, kind: "number", cell: ({ files }) => withCommas(files) },
            { title: "Size", isMinor: true, kind: "number", cell: ({ bytes }) => formatSize(bytes) },
            { title: "Published", isMinor: true, cell: ({ createdAt }) => <Age time={createdAt} /> },
            { title: "Actions", kind: "action", cell: actions },
          ]}
        />
      )}
    </ListPanel>
  );
}

/** A bare name means the newest version, whatever page of the list is open. */
async function findVersion(api: Api, ref: string): Promise<VersionDetail> {
  const newest = isBareName(ref) && (await api.get<Page<Version>>(at`/models/${ref}/versions`, { limit: 1 })).items[0];
  return api.get(at`/models/${newest ? `${ref}@${newest.version}` : ref}`);
}

/** Shows one version, or how that differs from the version `against`. `name` may go on with a tag or a version. */
export function ModelPage({ name }: { name: string }): VNode {
  const { identity } = useSession();
  const { query } = useRoute();
  const [version, against] = [query.get("version"), query.get("against") || undefined];
  const bareName = name.replace(/[:@].*/s, "");
  const ref = version ? `${bareName}@${version}` : name;
  const found = useResource(ref, (api) => findVersion(api, ref));
  // The list stays on show, with the focus in it, while another version loads.
  const [last] = useState<{ shown?: VersionDetail }>({});
  if (found.data || found.problem) last.shown = found.data;
  const { shown } = last;
  const alike = useResource(bareName, (api) => api.all<Model>("/models", { search: bareName }));
  const model = alike.data?.find((each) => each.name === bareName);
  const [notice, onDone] = useOutcome(model);
  const [tagged, setTagged] = useState<string | undefined>(undefined);
  const [mounted, setMounted] = useState<string | undefined>(undefined);
  const mountOf = ({ version, tags }: Version): string =>
    !isBareName(ref) && !ref.includes("@")
      ? ref
      : tags[0]
        ? `${bareName}:${tags[0]}`
        : `${bareName}@${shortVersion(version)}`;
  return (
    <>
      <Heading title={version ? bareName : name} parent={{ label: "Models", href: linkTo.models }}>
        {shown && <a href={linkTo.audit(bareName)}>History</a>}
        {shown && mayDeploy(identity) && <Button label="Deploy" onClick={() => setMounted(mountOf(shown))} />}
      </Heading>
      {notice}
      <Loaded from={{ ...found, data: shown }}>
        {(shown) => (
          <>
            <VersionsPanel shown={shown} against={against} onTag={mayTag(identity, bareName) ? setTagged : undefined} />
            {against ? (
              <DifferencesPanel model={shown.model} from={against} to={shown.version} />
            ) : (
              <VersionPanels {...shown} />
            )}
          </>
        )}
      </Loaded>
      {model && tagged && (
        <TagDialog model={model} version={tagged} onDone={onDone} onClose={() => setTagged(undefined)} />
      )}
      {mounted && <DeployDialog model={mounted} onClose={() => setMounted(undefined)} />}
    </>
  );
}
