import type { VNode } from "preact";
import { checkName, shortVersion, TIERS } from "../../protocol/names.ts";
import { formatSize } from "../../protocol/quantities.ts";
import type { Region } from "../../protocol/wire/accounts.ts";
import type { Deployment, Endpoint, EndpointOverview } from "../../protocol/wire/endpoints.ts";
import { at } from "../api.ts";
import { deployCommand, deployRequest, maySwitch, type Settings, settingsOf } from "../deploy-request.ts";
import { type Form, wrongField } from "../form.ts";
import { Dialog, useAsOpened } from "../parts/dialog.tsx";
import { Check, Checks, Field } from "../parts/fields.tsx";
import type { Outcome } from "../parts/outcome.tsx";
import { PACE_MS, useResource } from "../resource.ts";
import { linkTo } from "../routes.ts";
import { mayMakeVolumes, useSession } from "../session.ts";
import { changeSince, lookAgain } from "./endpoint-dialogs.tsx";

const SOURCES = { models: "Models", from: "What another endpoint has live" };
const TIER_OPTIONS = { "": "As it is", ...Object.fromEntries(TIERS.map((tier) => [tier, tier])) };

function outcomeOf({ changed, release, notes, endpoint }: Deployment): Outcome<Endpoint> {
  return (now) => {
    const served = [now.live, now.next].find((each) => each?.id === release);
    if (!served || release !== (now.next ?? now.live).id) return undefined;
    if (JSON.stringify(settingsOf(now)) !== JSON.stringify(settingsOf(endpoint))) return undefined;
    const state = served.state === "canary" ? "the canary" : served.state;
    return [changed ? "Deployed." : "Nothing was changed.", `${release} is ${state}.`, ...notes].join(" ");
  };
}

function describeSource(source?: EndpointOverview): string {
  const versions = source?.live.models.map(({ model, version }) => `${model}@${shortVersion(version)}`);
  return `Exactly its live versions, in one switch${versions ? `: ${versions.join(", ")}` : ""}.`;
}

function MoreSettings({ old }: { old: Settings }): VNode {
  return (
    <details>
      <summary>More settings</summary>
      <div class="stack">
        <Check name="lazy" label="Lazy: fill each file when a worker first asks for it" initial={old.lazy} />
        <Check name="compact" label="Also keep weights in compact form" initial={old.compact} />
        <Check name="compileCache" label="Keep its workers' compile caches" initial={old.compileCache} />
        <Check name="now" label="Switch first, and fill afterwards" />
        <div class="pair">
          <Field
            name="pin"
            label="Pinned files"
            kind="lines"
            initial={old.pin.join("\n")}
            help="If lazy. A glob on each line."
            isOptional
          />
          <Field
            name="allow"
            label="Other allowed models"
            kind="lines"
            initial={old.allow.join("\n")}
            help="Pulled on demand. A glob on each line."
            isOptional
          />
        </div>
        <Field name="tier" label="Tier" options={TIER_OPTIONS} />
      </div>
    </details>
  );
}

interface Props {
  /** Left out to make a new one. */
  endpoint?: Endpoint;
  /** What a new one mounts, to begin with. */
  model?: string;
  onDone?(outcome: Outcome<Endpoint>): void;
  onClose(): void;
}

export function DeployDialog({ endpoint, model, onDone, onClose }: Props): VNode {
  const { api, identity } = useSession();
  const shown = useAsOpened(endpoint);
  const old = settingsOf(shown);
  const known = useResource("regions", (api) => api.all<Region>("/regions"), PACE_MS.never).data ?? [];
  const others = useResource("endpoints", (api) => api.all<EndpointOverview>("/overview"), PACE_MS.never).data ?? [];
  const regions = [...new Set([...old.regions, ...known.map(({ name }) => name)])].sort();
  const needed = Math.max(0, ...(endpoint?.regions ?? []).map(({ live, next }) => (next ?? live).neededBytes ?? 0));

  const nameIn = async (form: Form): Promise<string> => {
    const name = form.parsed("name", (text) => checkName(text, "endpoint")) ?? "";
    const alike = await api.all<EndpointOverview>("/overview", { search: name });
    if (alike.some((other) => other.name === name))
      throw wrongField("name", `There is an endpoint "${name}" already. Change it on its own page.`);
    return name;
  };
  const changeIn = (form: Form, now?: Endpoint): string | false | undefined => {
    if (JSON.stringify(settingsOf(now)) !== JSON.stringify(old)) return "Its settings have been changed meanwhile.";
    return shown && now && maySwitch(form, old) && changeSince(shown, now);
  };
  const sourceIn = (form: Form): EndpointOverview | undefined => others.find(({ name }) => name === form.text("from"));
  const act = async (form: Form): Promise<void> => {
    const [request, source] = [deployRequest(form, old), sourceIn(form)];
    const name = endpoint?.name ?? (await nameIn(form));
    if (endpoint) await lookAgain(api, name, (now) => changeIn(form, now));
    if (source)
      await lookAgain(
        api,
        source.name,
        ({ live }) => live.id !== source.live.id && `${live.id} has gone live on ${source.name} meanwhile.`,
      );
    const done = await api.send<Deployment>("PUT", at`/endpoints/${name}`, JSON.stringify(request));
    if (onDone) onDone(outcomeOf(done));
    else location.assign(linkTo.endpoint(name));
  };
  return (
    <Dialog
      title={endpoint ? `Change ${endpoint.name}` : "Deploy a new endpoint"}
      submitLabel="Deploy"
      command={(form) => deployCommand(endpoint?.name ?? form.optional("name") ?? "NAME", form, old)}
      outdated={(form) => changeIn(form, endpoint)}
      act={act}
      onClose={onClose}
    >
      {(form) => (
        <>
          {!endpoint && <Field name="name" label="Name" />}
          <Field name="source" label="Its workers get" options={SOURCES} />
          {form.text("source") === "from" ? (
            <Field
              key="from"
              name="from"
              label="The other endpoint"
              suggestions={others.map(({ name }) => name)}
              help={describeSource(sourceIn(form))}
            />
          ) : (
            <Field
              key="models"
              name="models"
              label="Models"
              kind="lines"
              initial={model ?? old.models.join("\n")}
              help="One on each line: NAME:TAG, which is followed, or NAME@VERSION. Add =FOLDER to put it in one."
            />
          )}
          <Checks name="regions" label="Kept warm in" values={regions} initial={old.regions} />
          <div class="pair">
            <Field
              name="canary"
              label="Canary, in %"
              initial={old.canary ? String(old.canary) : ""}
              help={
                shown?.next?.state === "canary"
                  ? `With 0 or none, ${shown.next.id} goes live for all.`
                  : "Workers that try a release first."
              }
              isOptional
            />
            {mayMakeVolumes(identity) && (
              <Field
                name="volumeSize"
                label="Volume size"
                help={needed > 0 ? `It needs ${formatSize(needed, Math.ceil)}.` : "In each region, such as 100GB."}
                isOptional
              />
            )}
          </div>
          <MoreSettings old={old} />
        </>
      )}
    </Dialog>
  );
}
