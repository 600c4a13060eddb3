// The Hugging Face Hub's download protocol. A repo is a model, and a revision is a tag or a version.

import { withoutOuterSlashes } from "../../protocol/paths.ts";
import { authenticate } from "../../server/core/keys/authentication.ts";
import { modelStarting } from "../../server/core/models/visibility.ts";
import { orStandby } from "../../server/core/outage.ts";
import { answerError, bearerKey, type Exchange, originOf, toDomainError, tryDecode } from "../http.ts";
import { HubMiss, type HubRequest, listRefs, listTree, modelInfo, pathsInfo, resolveFile } from "./actions.ts";

/** By method, by whether the path starts with `api/models`, and by the segment after the model's name. */
export const HUB_ACTIONS: Record<string, (request: HubRequest) => Promise<Response>> = {
  "GET resolve": resolveFile,
  "GET raw": resolveFile,
  "GET api": modelInfo,
  "GET api revision": modelInfo,
  "GET api tree": listTree,
  "GET api refs": listRefs,
  "GET api auth-check": async ({ c }) => c.text("OK"),
  "POST api paths-info": pathsInfo,
};

/** The client's base URL, which may name a region, and what follows it. */
const ADDRESS = /^(\/hub(?:\/+r\/([^/]+))?)\/*(.*)$/;

async function route(c: Exchange): Promise<Response> {
  const { ctx } = c.env;
  const [, root = "", region, tail = ""] = ADDRESS.exec(new URL(c.req.url).pathname) ?? [];
  const caller = await authenticate(ctx, bearerKey(c));
  if (tail === "api/whoami-v2") {
    const accessToken = { displayName: caller.name, role: "read" };
    return c.json({ type: "user", name: caller.account, orgs: [], auth: { type: "access_token", accessToken } });
  }
  const isApi = tail.startsWith("api/models/");
  const escaped = tail.split("/").slice(isApi ? 2 : 0);
  const segments = escaped.map((segment) => tryDecode(segment) ?? "");
  const typed = JSON.stringify(segments.slice(0, 2).join("/"));
  const found = await modelStarting(ctx, caller, segments, { isAnyCase: true });
  if (!found) throw new HubMiss("RepoNotFound", `There is no model at ${typed} for this key.`);
  const [name, revision = "HEAD", ...rest] = found.rest;
  const action = HUB_ACTIONS[[c.req.method.replace("HEAD", "GET"), isApi && "api", name].filter(Boolean).join(" ")];
  // If only the model `a` exists, a request for the model `a/b` arrives here with the action `b`.
  if (!action)
    throw new HubMiss("RepoNotFound", "There is no such model, or this is not part of the Hub's download protocol.");
  const path = withoutOuterSlashes(rest.join("/"));
  const answer = (): Promise<Response> =>
    action({ c, ctx, caller, region, base: originOf(c) + root, model: found.model, revision, path });
  // A read that loses the database half way begins again, from the standby.
  return c.req.method === "POST" ? answer() : orStandby(ctx, answer, answer);
}

export function hubErrorResponse(error: unknown): Response {
  const { status, detail, hint } = toDomainError(error).toProblem();
  const message = [detail, status === 401 ? "Set HF_TOKEN to a Warmstart key." : hint].filter(Boolean).join(" ");
  const headers = new Headers({ "x-error-message": message.replace(/[^ -~]/g, "?") });
  if (error instanceof HubMiss) headers.set("x-error-code", error.hubCode);
  if (error instanceof HubMiss && error.commit) headers.set("x-repo-commit", error.commit);
  return Response.json({ error: message }, { status, headers });
}

export function answerHub(c: Exchange): Promise<Response> {
  return route(c).catch((error: unknown) => answerError(error, c, hubErrorResponse));
}
