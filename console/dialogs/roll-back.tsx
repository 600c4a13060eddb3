import type { VNode } from "preact";
import type { Endpoint, Release, Rollback } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { Dialog, type Outcome } from "../parts/dialog.tsx";
import { Facts } from "../parts/layout.tsx";
import { Age, Mounts } from "../parts/marks.tsx";
import { useSession } from "../session.ts";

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
export function RollBackDialog(props: Outcome & { endpoint: Endpoint; to: Release }): VNode {
  const { endpoint, to, onDone, onClose } = props;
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
      verb={isCancel ? "Cancel the rollout" : "Roll back"}
      refusal={isCancel ? "Let it go on" : undefined}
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
