import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { asFolder, withoutOuterSlashes } from "../../protocol/paths.ts";
import { formatPlace } from "../../protocol/places.ts";
import { counted, formatSize, totalSize } from "../../protocol/quantities.ts";
import type { Page } from "../../protocol/wire/common.ts";
import type { Entry, FileCount } from "../../protocol/wire/files.ts";
import { type Api, asProblem, at } from "../api.ts";
import { command, flag } from "../commands.ts";
import { type Form, wrongField } from "../form.ts";
import { Dialog } from "../parts/dialog.tsx";
import { Check, Field } from "../parts/fields.tsx";
import { Facts } from "../parts/layout.tsx";
import type { ActionProps } from "../parts/outcome.tsx";
import { useSession } from "../session.ts";
import { upload } from "../transfers.ts";

interface Props extends ActionProps<{ folder: string; entries: Entry[] }> {
  volume: string;
  folder: string;
}

export function UploadDialog({ volume, folder, onDone, onClose }: Props): VNode {
  const { api } = useSession();
  const [progress, setProgress] = useState<{ sent: number; total: number } | undefined>(undefined);
  // After a failure, a second try goes on with the files that are left.
  const [written] = useState(new Map<File, string>());
  const prefixIn = (form: Form): string => asFolder(withoutOuterSlashes(form.asTyped("folder")));

  const send = async (form: Form, signal: AbortSignal): Promise<void> => {
    const files = form.files("files");
    const total = totalSize(files);
    for (const [index, file] of files.entries()) {
      const [path, before] = [prefixIn(form) + file.name, totalSize(files.slice(0, index))];
      if (written.get(file) === path) continue;
      const onSent = (bytes: number): void => setProgress({ sent: before + bytes, total });
      onSent(0);
      await upload(api, { volume, path, file, ifAbsent: !form.has("replace"), signal, onSent }).catch((error) => {
        if (asProblem(error).code !== "precondition_failed") throw error;
        throw wrongField("files", `${path} is there already. Choose to replace it, or give another folder.`);
      });
      written.set(file, path);
    }
    const place = formatPlace({ volume, path: prefixIn(form) });
    onDone(
      (now) => now.folder === folder && `Uploaded ${counted(files.length, "file")}, ${formatSize(total)}, to ${place}.`,
    );
  };
  const commands = (form: Form): string => {
    const names = form.files("files").map(({ name }) => name);
    const place = formatPlace({ volume, path: prefixIn(form) });
    const lineFor = (name: string): string => command("cp", `./${name}`, place, !form.has("replace") && "--if-absent");
    return (names.length > 0 ? names : ["FILE"]).map(lineFor).join("\n");
  };
  return (
    <Dialog
      title={`Upload to ${volume}`}
      submitLabel="Upload"
      command={commands}
      act={(form, signal) => send(form, signal).finally(() => setProgress(undefined))}
      canStop
      onClose={onClose}
    >
      <Field name="files" label="Files" kind="files" />
      <Field name="folder" label="Folder" initial={folder} help="It is made if it is not there." isOptional />
      <Check name="replace" label="Replace those that are there already" />
      {progress && (
        <label class="field">
          <progress value={progress.sent} max={progress.total} />
          <span class="note">
            {formatSize(progress.sent)} of {formatSize(progress.total)} sent
          </span>
        </label>
      )}
    </Dialog>
  );
}

/** A page at a time, once the service has said that no endpoint needs any of it. */
async function deleteFolder(api: Api, volume: string, folder: string): Promise<void> {
  await api.post(at`/volumes/${volume}/checks`, { folder });
  let cursor: string | undefined;
  do {
    const page: Page<Entry> = await api.get(at`/volumes/${volume}/files`, { folder, recursive: true, cursor });
    const files = page.items.map(({ path }) => ({ path }));
    if (files.length > 0) await api.post<FileCount>(at`/volumes/${volume}/deletions`, { files });
    cursor = page.cursor;
  } while (cursor);
}

/** A file is deleted only if it is still the one that was shown. `listed` is the folder as it is now. */
export function DeleteDialog({
  volume,
  folder,
  target,
  listed,
  onDone,
  onClose,
}: Props & { target: Entry; listed?: Entry[] }): VNode {
  const { api } = useSession();
  const { path } = target;
  const etagOf = (entry?: Entry): string | undefined => (entry?.kind === "file" ? entry.etag : undefined);
  const ifEtag = etagOf(target);
  const place = formatPlace({ volume, path });
  const current = listed?.find((entry) => entry.path === path);
  const act = async (): Promise<void> => {
    if (ifEtag) await api.post(at`/volumes/${volume}/deletions`, { files: [{ path, ifEtag }] });
    else await deleteFolder(api, volume, path.slice(0, -1));
    onDone((now) => now.folder === folder && !now.entries.some((entry) => entry.path === path) && `Deleted ${place}.`);
  };
  return (
    <Dialog
      title={`Delete this ${target.kind}?`}
      submitLabel="Delete"
      command={() => command("rm", !ifEtag && "-r", place, flag("if-match", ifEtag))}
      outdated={() =>
        current ? etagOf(current) !== ifEtag && "It has been overwritten meanwhile." : "It is no longer listed here."
      }
      act={act}
      onClose={onClose}
    >
      <Facts
        facts={{ Path: <span class="path">{place}</span>, Size: target.kind === "file" && formatSize(target.size) }}
      />
      <p>{!ifEtag && "All that is in it goes too. "}This cannot be undone.</p>
    </Dialog>
  );
}
