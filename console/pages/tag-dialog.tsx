import type { VNode } from "preact";
import { checkTag, shortVersion } from "../../protocol/names.ts";
import type { Model, TagMove } from "../../protocol/wire/models.ts";
import { at } from "../api.ts";
import { command, flag } from "../commands.ts";
import type { Form } from "../form.ts";
import { Dialog, useAsOpened } from "../parts/dialog.tsx";
import { Field } from "../parts/fields.tsx";
import { Facts } from "../parts/layout.tsx";
import type { ActionProps } from "../parts/outcome.tsx";
import { useSession } from "../session.ts";

/** A map, since a tag may be named `constructor`. */
function tagsOf(model: Model): Map<string, string> {
  return new Map(Object.entries(model.tags));
}

function describeMove({ tag, version, rollouts }: TagMove): string {
  const followers = rollouts.map(({ endpoint, rolledBackFrom }) =>
    rolledBackFrom ? `A rollback keeps it out of ${endpoint}.` : `It was sent to ${endpoint}.`,
  );
  return [`${tag} names ${shortVersion(version)}.`, ...followers].join(" ");
}

/** It moves a tag only from the version that it showed, and makes one only if it is still new. */
export function TagDialog({
  model,
  version,
  onDone,
  onClose,
}: ActionProps<Model> & { model: Model; version: string }): VNode {
  const { api } = useSession();
  const shown = useAsOpened(tagsOf(model));
  const ref = `${model.name}@${version}`;
  const short = shortVersion(version);
  const act = async (form: Form): Promise<void> => {
    const tag = form.parsed("tag", checkTag) ?? "";
    const condition = { ifVersion: shown.get(tag), ifAbsent: !shown.has(tag) };
    const move = await api.post<TagMove>(at`/models/${ref}/tags`, { tag, ...condition });
    onDone((now) => tagsOf(now).get(tag) === version && describeMove(move));
  };
  const outdated = (form: Form): string | false => {
    const [tag, now] = [form.text("tag"), tagsOf(model).get(form.text("tag"))];
    return now !== shown.get(tag) && `${tag} has been ${now ? `moved to ${shortVersion(now)}` : "deleted"} meanwhile.`;
  };
  const before = (form: Form): string | undefined => {
    const old = shown.get(form.text("tag"));
    return old && shortVersion(old);
  };
  return (
    <Dialog
      title={`Move a tag to ${short}`}
      submitLabel="Move the tag"
      command={(form) =>
        command(
          "model tag",
          `${model.name}@${short}`,
          form.optional("tag") ?? "TAG",
          flag("if-version", before(form)),
          !before(form) && "--if-absent",
        )
      }
      outdated={outdated}
      act={act}
      onClose={onClose}
    >
      {(form) => (
        <>
          <Field
            name="tag"
            label="Tag"
            suggestions={[...shown.keys()]}
            help="Endpoints that follow it will roll out this version."
          />
          <Facts
            facts={{
              "Names now": before(form) ? (
                <span class="id">{before(form)}</span>
              ) : form.text("tag") ? (
                "Nothing: it is a new tag"
              ) : (
                "–"
              ),
              "Will name": <span class="id">{short}</span>,
            }}
          />
        </>
      )}
    </Dialog>
  );
}
