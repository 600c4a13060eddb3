// The files of one folder of a volume.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { WarmstartError } from "../../protocol/errors.ts";
import { asFolder } from "../../protocol/paths.ts";
import { formatPlace } from "../../protocol/places.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Entry } from "../../protocol/wire/files.ts";
import type { Volume } from "../../protocol/wire/volumes.ts";
import { asProblem, at } from "../api.ts";
import { command } from "../commands.ts";
import { formatBucket } from "../format.ts";
import { usePages } from "../lists.ts";
import { ListPanel } from "../parts/list.tsx";
import { Age, Button, Icon, IconButton } from "../parts/marks.tsx";
import { useOutcome } from "../parts/outcome.tsx";
import { Notice } from "../parts/states.tsx";
import { Table } from "../parts/table.tsx";
import { PACE_MS } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayWriteAt, useSession } from "../session.ts";
import { download } from "../transfers.ts";
import { DeleteDialog, UploadDialog } from "./file-dialogs.tsx";

const FILES_PER_PAGE = 50;

function Trail({ name, folder }: { name: string; folder: string }): VNode {
  const segments = folder.split("/").filter(Boolean);
  return (
    <nav class="path" aria-label="Folders">
      <a href={linkTo.volume(name)}>vol://{name}</a>/
      {segments.map((segment, depth) => (
        <span key={depth}>
          <a href={linkTo.volume(name, segments.slice(0, depth + 1).join("/"))}>{segment}</a>/
        </span>
      ))}
    </nav>
  );
}

/** `folder` has no slash around it. */
export function FilesPanel({ volume: { name, bucket }, folder }: { volume: Volume; folder: string }): VNode {
  const { api, identity } = useSession();
  const prefix = asFolder(folder);
  const listed = usePages<Entry>("", {
    path: at`/volumes/${name}/files`,
    query: { folder, limit: FILES_PER_PAGE },
    // Users pay for each listing of their buckets, so those are not asked for again and again.
    pace: bucket ? PACE_MS.never : PACE_MS.usual,
    waitsFor: bucket && `The bucket ${formatBucket(bucket)}`,
  });
  // An object that marks this folder is not something in it.
  const list = { ...listed, data: listed.data?.filter(({ path }) => path !== prefix) };
  const [question, ask] = useState<"upload" | Entry | undefined>(undefined);
  const [problem, setProblem] = useState<WarmstartError | undefined>(undefined);
  const [notice, onDone] = useOutcome(list.data && { folder, entries: list.data });
  const props = { volume: name, folder, onDone, onClose: () => ask(undefined) };

  const save = async (path: string): Promise<void> => {
    setProblem(undefined);
    await download(api, name, path);
    const same = command("cp", formatPlace({ volume: name, path }), ".");
    onDone(
      (now) => now.entries.some((entry) => entry.path === path) && `The download has begun. As a command: \`${same}\``,
    );
  };
  // A bucket may have keys such as `a//b`, and no path here can lead into those.
  const isReachable = ({ path }: Entry): boolean => !/^\.{0,2}\/?$/.test(path.slice(prefix.length));
  const nameOf = (entry: Entry): VNode => {
    const text = entry.path.slice(prefix.length);
    if (!isReachable(entry)) return <span class="note">“{text}”, a name that cannot be opened here</span>;
    if (entry.kind === "file") return <span class="path">{text}</span>;
    return (
      <a class="path" href={linkTo.volume(name, entry.path.slice(0, -1))}>
        <Icon name="folder" /> {text}
      </a>
    );
  };
  const actions = (entry: Entry): VNode | false => {
    const text = entry.path.slice(prefix.length);
    return (
      isReachable(entry) && (
        <span class="actions">
          {entry.kind === "file" && (
            <IconButton
              icon="down"
              label={`Download ${text}`}
              onClick={() => save(entry.path).catch((error) => setProblem(asProblem(error)))}
            />
          )}
          {mayWriteAt(identity, name, entry.path) && (
            <IconButton icon="bin" label={`Delete ${text}`} onClick={() => ask(entry)} />
          )}
        </span>
      )
    );
  };
  return (
    <>
      {problem ? <Notice tone="bad" message={problem.message} hint={problem.hint} /> : notice}
      <ListPanel
        title="Files"
        noun="entry"
        list={list}
        note={<Trail name={name} folder={folder} />}
        actions={mayWriteAt(identity, name, folder) && <Button label="Upload" onClick={() => ask("upload")} />}
        empty={{
          title: "No files here",
          command: command("cp", "./FILE", formatPlace({ volume: name, path: prefix })),
          text: "Models and replicas are not among a volume's files.",
        }}
      >
        {(rows) => (
          <Table
            rows={rows}
            keyOf={({ path }) => path}
            columns={[
              { title: "Name", kind: "wide", cell: nameOf },
              { title: "Size", kind: "number", cell: (entry) => entry.kind === "file" && formatSize(entry.size) },
              { title: "Changed", isMinor: true, cell: (row) => row.kind === "file" && <Age time={row.modifiedAt} /> },
              { title: "Actions", kind: "action", cell: actions },
            ]}
          />
        )}
      </ListPanel>
      {question === "upload" && <UploadDialog {...props} />}
      {typeof question === "object" && <DeleteDialog {...props} target={question} listed={list.data} />}
    </>
  );
}
