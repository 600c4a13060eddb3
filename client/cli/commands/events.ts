import { PAGE_FILES } from "../../../protocol/limits.ts";
import { checkEventId, shortVersion } from "../../../protocol/names.ts";
import { counted } from "../../../protocol/quantities.ts";
import type { FailedDelivery, WarmstartEvent, Webhook } from "../../../protocol/wire/events.ts";
import { type CliCommand, interruption } from "../command.ts";
import { checkedBy, wholeNumber } from "../flags.ts";
import { formatAmount, formatModels, formatTime, joined, listing } from "../text.ts";

const USUAL_EVENTS = 50;

interface EventFlags {
  events?: string[];
  after?: string;
  last: number;
  follow?: boolean;
}

function summaryOf({ type, data }: WarmstartEvent): string {
  if (type === "version.published") return `${data.model}@${shortVersion(data.version)}, ${formatAmount(data)}`;
  if (type === "tag.moved") return `${data.model}:${data.tag} to ${shortVersion(data.version)}`;
  if (type === "model.renamed") return `${data.previous} to ${data.model}`;
  if (type === "copy.lost") {
    const paths = [...new Set(data.files.map(({ path }) => path))].join(", ") || "a file";
    return `${paths} (${data.role}) on ${data.volume}: ${data.problem}`;
  }
  const facts = [
    `${data.endpoint} ${data.release} (${formatModels(data.models)})`,
    type === "release.canary" && `for ${data.percent}% of the workers`,
    type === "release.held" && `no room on ${data.volumes.join(", ")}`,
    type === "release.rolled_back" && `from ${data.from === data.release ? data.cancelled : data.from}`,
  ];
  return joined(facts, ", ");
}

function eventLine(event: WarmstartEvent): string {
  const { timestamp, id, type } = event;
  return [timestamp.slice(0, 19).replace("T", " "), id, type.padEnd(19), summaryOf(event)].join("  ");
}

function webhookRow({ id, url, events, createdAt, pending, failed }: Webhook): string[] {
  return [id, url, events.join(" "), formatTime(createdAt), String(pending), String(failed)];
}

function failureRow({ webhook, event, attempts, nextAt, problem }: FailedDelivery): string[] {
  return [webhook, event.id, event.type, String(attempts), nextAt ? formatTime(nextAt) : "given up", problem];
}

/** Nothing else would end `events --follow | head -1`. */
function readerGone(): AbortSignal {
  const gone = new AbortController();
  process.stdout.once("error", () => gone.abort());
  return gone.signal;
}

export function addEvents(program: CliCommand): void {
  program
    .subcommand("events", "show what has happened to models and endpoints")
    .description("show what has happened to models and endpoints, oldest first")
    .option("--follow", "go on with each new event; with --json, one JSON value a line")
    .repeatable("--events <glob>", "only the types that match, such as 'release.*'")
    .option("--after <id>", "begin after this event", checkedBy(checkEventId))
    .option(
      "--last <count>",
      "without --after, begin with the latest so many",
      wholeNumber(0, PAGE_FILES),
      USUAL_EVENTS,
    )
    .run(async ({ client, view, print }, flags: EventFlags) => {
      const all: WarmstartEvent[] = [];
      const signal = flags.follow ? AbortSignal.any([interruption(), readerGone()]) : undefined;
      for await (const event of client.events({ ...flags, signal, onNote: (note) => view.onNote(note) })) {
        if (flags.follow) print(event, [eventLine(event)]);
        else all.push(event);
      }
      if (!flags.follow) print(all, all.length > 0 ? all.map(eventLine) : ["There are no such events."]);
    });
}

export function addWebhook(program: CliCommand): void {
  const webhook = program.subcommand("webhook", "have events sent to a URL");

  webhook
    .subcommand("add", "have signed events sent to a URL, and show their secret this once")
    .argument("<url>", "the receiver")
    .repeatable("--events <glob>", "only the types that match, such as 'release.*'")
    .run(async ({ client, print }, url: string, { events }: { events?: string[] }) => {
      const added = await client.addWebhook(url, { events });
      const note = `Added the webhook ${added.id}. Its receiver checks signatures with this secret, which is not shown again:`;
      print(added, [note, added.secret]);
    });

  webhook.subcommand("list", "list the webhooks").run(async ({ client, print }) => {
    const all = await client.listWebhooks();
    const header = ["ID", "URL", "EVENTS", "ADDED", "PENDING", "GIVEN UP"];
    print(all, listing(header, all.map(webhookRow), "There are no webhooks. Add one: warmstart webhook add URL"));
  });

  webhook
    .subcommand("delete", "delete a webhook, and what it has yet to be sent")
    .argument("<id>", "the webhook's id")
    .run(async ({ client, print }, id: string) =>
      print(await client.deleteWebhook(id), [`Deleted the webhook ${id}.`]),
    );

  webhook
    .subcommand("failures", "list the failed deliveries")
    .argument("[id]", "only this webhook's")
    .run(async ({ client, print }, id: string | undefined) => {
      const all = await client.webhookFailures(id);
      const header = ["WEBHOOK", "EVENT", "TYPE", "ATTEMPTS", "NEXT", "PROBLEM"];
      print(all, listing(header, all.map(failureRow), "There are no failed deliveries."));
    });

  webhook
    .subcommand("retry", "send a webhook's failed deliveries again now")
    .argument("<id>", "the webhook's id")
    .argument("[event]", "only this event", checkedBy(checkEventId))
    .run(async ({ client, print }, id: string, event: string | undefined) => {
      const retry = await client.retryWebhook(id, { event });
      print(retry, [`Sending ${counted(retry.deliveries, "event")} again.`]);
    });
}
