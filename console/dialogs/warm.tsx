import type { VNode } from "preact";
import { formatSize } from "../../protocol/quantities.ts";
import type { Endpoint, Rollout, WarmRequest } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { Dialog, type Outcome } from "../parts/dialog.tsx";
import { Field } from "../parts/field.tsx";
import { useSession } from "../session.ts";

export function WarmDialog({ endpoint, onDone, onClose }: Outcome & { endpoint: Endpoint }): VNode {
  const { api } = useSession();
  const { name, live, lazy } = endpoint;
  const regions = endpoint.regions.map(({ region }) => region).join(", ");
  const act = async (field: (name: string) => string): Promise<void> => {
    const request: WarmRequest = field("include") ? { include: [field("include")] } : {};
    const { release } = await api.post<Rollout>(at`/endpoints/${name}/warm`, request);
    onDone(`Filling ${regions} with what they lack of ${release}.`);
  };
  return (
    <Dialog title={`Warm ${name}?`} verb="Warm" act={act} onClose={onClose}>
      <p>
        This copies the live release, {formatSize(live.bytes)} in all, to {regions}. Files that are there already are
        skipped, and replicas that nothing pins may be evicted to make room.
      </p>
      {lazy && <Field name="include" label="Only these files" placeholder="*.safetensors" help="A glob." isOptional />}
    </Dialog>
  );
}
