import type { VNode } from "preact";
import type { Stuck, StuckList } from "../../protocol/wire/monitoring.ts";
import { Icon } from "../parts/icons.tsx";
import { Panel } from "../parts/layout.tsx";
import { Age } from "../parts/marks.tsx";
import { Loaded, Prose } from "../parts/states.tsx";
import { Pager, useSlices } from "../parts/table.tsx";
import type { Resource } from "../resource.ts";
import { linkTo } from "../routes.ts";

/** Few enough that the grid stays in sight on a bad day. */
const AT_ONCE = 4;

function Item({ message, hint, since, endpoint, volume, model }: Stuck): VNode {
  return (
    <li>
      <Icon name="alert" />
      <p>
        <Prose text={message} />
        <span class="hint">
          <Prose text={hint} />
        </span>
      </p>
      <span class="row">
        {endpoint && <a href={linkTo.endpoint(endpoint)}>{endpoint}</a>}
        {volume && <a href={linkTo.volume(volume)}>{volume}</a>}
        {model && <a href={linkTo.model(model)}>{model}</a>}
        {since && <Age time={since} />}
      </span>
    </li>
  );
}

/** It takes no room while all is well. */
export function StuckPanel({ from }: { from: Resource<StuckList> }): VNode | null {
  const { rows, paging } = useSlices(from.data?.items ?? [], AT_ONCE);
  if (rows.length === 0 && (from.data || !from.problem)) return null;
  return (
    <Panel title="Stuck" note={from.data?.more && "There is more than is listed"}>
      <Loaded from={from}>
        {() => (
          <ul class="stuck">
            {rows.map((item, index) => (
              <Item key={index} {...item} />
            ))}
          </ul>
        )}
      </Loaded>
      <Pager {...paging} />
    </Panel>
  );
}
