// The dialogs that choose which release an endpoint's workers get, and the one that warms it.
import type { VNode } from "preact";
import { WarmstartError } from "../../protocol/errors.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Endpoint, Promotion, Release, Rollback, Rollout } from "../../protocol/wire/endpoints.ts";
import { type Api, at } from "../api.ts";
import { command, flag } from "../commands.ts";
import type { Form } from "../form.ts";
import { Dialog, useAsOpened } from "../parts/dialog.tsx";
import { Field } from "../parts/fields.tsx";
import { Facts } from "../parts/layout.tsx";
import { Age, Mounts } from "../parts/marks.tsx";
import type { ActionProps, Outcome } from "../parts/outcome.tsx";
import { useSession } from "../session.ts";

type Props = ActionProps<Endpoint> & { endpoint: Endpoint };

function Summary({ id, models, createdAt }: Release): VNode {
  return (
    <>
      <span class="id">{id}</span>{" "}
      <span class="note">
        made <Age time={createdAt} />
      </span>
      <Mounts models={models} isPlain />
    </>
  );
}

/** How an endpoint's releases have changed, if they have. */
export function changeSince(before: Endpoint, { live, next }: Endpoint): string | undefined {
  if (live.id === before.next?.id) return `The rollout has ended: ${live.id} is live.`;
  if (live.id !== before.live.id) return `${live.id} has gone live meanwhile.`;
  if (next?.id === before.next?.id) return undefined;
  return next ? `Another rollout has begun, of ${next.id}.` : "The rollout has been cancelled.";
}

/** For a request that takes no condition. A page is seconds behind, or more if the service was away. */
export async function lookAgain(
  api: Api,
  name: string,
  changeIn: (now: Endpoint) => string | false | undefined,
): Promise<void> {
  const change = changeIn(await api.get(at`/endpoints/${name}`, { poll: true }));
  if (change) throw new WarmstartError("conflict", change);
}

function untilChanged(after: Endpoint, message: string): Outcome<Endpoint> {
  return (now) => !changeSince(after, now) && message;
}

export function RollBackDialog({ endpoint, to, onDone, onClose }: Props & { to: Release }): VNode {
  const { api } = useSession();
  const shown = useAsOpened(endpoint);
  const { name, live, next } = shown;
  // To roll back to the release that is live only cancels the rollout.
  const isCancel = to.id === live.id;
  const [title, submitLabel] = !isCancel
    ? [`Roll back ${name}?`, "Roll back"]
    : next?.state === "canary"
      ? [`Roll back the canary of ${name}?`, "Roll back the canary"]
      : [`Cancel the rollout of ${name}?`, "Cancel the rollout"];
  const ifReleases = next ? [live.id, next.id] : [live.id];
  const act = async (): Promise<void> => {
    const done = await api.post<Rollback>(at`/endpoints/${name}/rollback`, { to: to.id, ifReleases });
    const outcome =
      done.release === done.from ? `${done.release} stays live.` : `Rolled back. ${done.release} is live.`;
    onDone(
      untilChanged(
        done.endpoint,
        [outcome, done.cancelled && `The rollout of ${done.cancelled} was cancelled.`, done.notInStandby]
          .filter(Boolean)
          .join(" "),
      ),
    );
  };
  return (
    <Dialog
      title={title}
      submitLabel={submitLabel}
      cancelLabel={isCancel ? "Let it go on" : undefined}
      command={() => command("rollback", name, flag("to", to.id), flag("if-releases", ifReleases.join(",")))}
      outdated={() => changeSince(shown, endpoint)}
      act={act}
      onClose={onClose}
    >
      <Facts
        facts={{
          [isCancel ? "Stays live" : "Live now"]: <Summary {...live} />,
          "Will be live": !isCancel && <Summary {...to} />,
          "Will be cancelled": next && <Summary {...next} />,
        }}
      />
      <p class="note">
        {!isCancel && "It switches at once, warm or not. Running workers keep what they have, unless they follow. "}
        The versions that it leaves stay out until their tags move on, or a deploy names them.
      </p>
    </Dialog>
  );
}

export function PromoteDialog({ endpoint, onDone, onClose }: Props): VNode {
  const { api } = useSession();
  const shown = useAsOpened(endpoint);
  const { name, live, next, canary } = shown;
  const act = async (): Promise<void> => {
    const done = await api.post<Promotion>(at`/endpoints/${name}/promote`, { release: next?.id });
    onDone(untilChanged(done.endpoint, `Promoted. ${done.release} is live.`));
  };
  return (
    <Dialog
      title={`Promote the canary of ${name}?`}
      submitLabel="Promote"
      command={() => command("promote", name, flag("release", next?.id))}
      outdated={() => changeSince(shown, endpoint)}
      act={act}
      onClose={onClose}
    >
      <Facts facts={{ "Live now": <Summary {...live} />, "Will be live": next && <Summary {...next} /> }} />
      <p class="note">{canary}% of the workers get it now. From then on, all of them do.</p>
    </Dialog>
  );
}

export function WarmDialog({ endpoint, onDone, onClose }: Props): VNode {
  const { api } = useSession();
  const shown = useAsOpened(endpoint);
  const { name, live, lazy } = shown;
  const regions = shown.regions.map(({ region }) => region).join(", ");
  const act = async (form: Form): Promise<void> => {
    await lookAgain(api, name, (now) => changeSince(shown, now));
    const include = form.optional("include");
    const { release } = await api.post<Rollout>(at`/endpoints/${name}/warm`, { include: include && [include] });
    onDone(untilChanged(shown, `Asked ${regions} to fetch what they lacked of ${release}.`));
  };
  return (
    <Dialog
      title={`Warm ${name}?`}
      submitLabel="Warm"
      command={(form) => command("warm", name, flag("include", form.optional("include")))}
      outdated={() => changeSince(shown, endpoint)}
      act={act}
      onClose={onClose}
    >
      <p>
        This copies the live release, {formatSize(live.bytes)} in all, to {regions}. Files that are there already are
        skipped, and replicas that nothing pins may be evicted to make room.
      </p>
      {lazy && <Field name="include" label="Only these files" placeholder="*.safetensors" help="A glob." isOptional />}
    </Dialog>
  );
}
