import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { Endpoint, Release, Rollback, Rollout, WarmRequest } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { Dialog, Field } from "../parts/dialog.tsx";
import { Facts } from "../parts/layout.tsx";
import { Age, Mounts } from "../parts/marks.tsx";
import { useSession } from "../session.ts";

interface Props {
  endpoint: Endpoint;
  /** Gets a sentence that says what has changed. */
  onDone(message: string): void;
  onClose(): void;
}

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

/** It names the release that it showed, so a second click or another engineer's rollback cannot change the target. */
export function RollBackDialog({ endpoint, to, onDone, onClose }: Props & { to: Release }): VNode {
  const { api } = useSession();
  const { name, live, next } = endpoint;
  // To roll back to the release that is live only cancels the rollout.
  const isCancel = to.state === "live" && to.id === live.id;
  const act = async (): Promise<void> => {
    const { release, cancelled } = await api.post<Rollback>(at`/endpoints/${name}/rollback`, { to: to.id });
    const outcome = isCancel ? `${release} stays live.` : `Rolled back. ${release} is live.`;
    onDone(cancelled ? `${outcome} The rollout of ${cancelled} was cancelled.` : outcome);
  };
  return (
    <Dialog
      title={isCancel ? `Cancel the rollout of ${name}?` : `Roll back ${name}?`}
      submitLabel={isCancel ? "Cancel the rollout" : "Roll back"}
      cancelLabel={isCancel ? "Let it go on" : undefined}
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
        {!isCancel && "It switches at once, warm or not. Workers that are running keep what they have. "}
        The versions that it leaves stay out until their tags move on, or a deploy names them.
      </p>
    </Dialog>
  );
}

export function WarmDialog({ endpoint, onDone, onClose }: Props): VNode {
  const { api } = useSession();
  const { name, live, lazy } = endpoint;
  const regions = endpoint.regions.map(({ region }) => region).join(", ");
  const act = async (field: (name: string) => string): Promise<void> => {
    const request: WarmRequest = field("include") ? { include: [field("include")] } : {};
    const { release } = await api.post<Rollout>(at`/endpoints/${name}/warm`, request);
    onDone(`Filling ${regions} with what they lack of ${release}.`);
  };
  return (
    <Dialog title={`Warm ${name}?`} submitLabel="Warm" act={act} onClose={onClose}>
      <p>
        This copies the live release, {formatSize(live.bytes)} in all, to {regions}. Files that are there already are
        skipped, and replicas that nothing pins may be evicted to make room.
      </p>
      {lazy && <Field name="include" label="Only these files" placeholder="*.safetensors" help="A glob." isOptional />}
    </Dialog>
  );
}
