import type * as accounts from "../../../protocol/wire/accounts.ts";
import type * as models from "../../../protocol/wire/models.ts";
import { type Api, at, queryOf, type SearchOptions } from "../api.ts";
import { VolumeCalls } from "./volumes.ts";

/** The calls about models that have been published, with their versions and tags. */
export class ModelCalls extends VolumeCalls {
  readonly #api: Api;

  constructor(api: Api) {
    super(api);
    this.#api = api;
  }

  listModels({ search }: SearchOptions = {}): Promise<models.Model[]> {
    return this.#api.list(`/models${queryOf({ search })}`);
  }

  /** With `deleted`, the versions that can still be restored. */
  listVersions(
    model: string,
    { deleted, search }: SearchOptions & { deleted?: boolean } = {},
  ): Promise<models.Version[]> {
    return this.#api.list(at`/models/${model}/versions` + queryOf({ deleted, search }));
  }

  showVersion(ref: string): Promise<models.VersionDetail> {
    return this.#api.call("GET", at`/models/${ref}`);
  }

  listFiles(ref: string, { search }: SearchOptions = {}): Promise<models.VersionFile[]> {
    return this.#api.list(at`/models/${ref}/files` + queryOf({ search }));
  }

  /** With `ifVersion`, the tag moves only if it now names that version, and with `ifAbsent` only if it is new. `force` lets a followed tag lose its weights. */
  tag(
    ref: string,
    tag: string,
    { ifVersion, ifAbsent, force }: Omit<models.TagRequest, "tag"> = {},
  ): Promise<models.TagMove> {
    return this.#api.call("POST", at`/models/${ref}/tags`, { body: { tag, ifVersion, ifAbsent, force } });
  }

  /** Deletes a tag (`NAME:TAG`), a version (`NAME@VERSION`) or a whole model (`NAME`). */
  deleteModel(ref: string): Promise<models.ModelChange> {
    return this.#api.call("DELETE", at`/models/${ref}`, { once: true });
  }

  restoreModel(ref: string): Promise<models.ModelChange> {
    return this.#api.call("POST", at`/models/${ref}/restore`, { once: true });
  }

  /** Its versions, tags and settings go with it, and endpoints go on serving it. */
  renameModel(model: string, name: string): Promise<models.ModelRename> {
    return this.#api.call("POST", at`/models/${model}/rename`, { body: { name }, once: true });
  }

  /** Sets the rule by which old versions are deleted. `null` keeps them all. `dryRun` only says what would go. */
  retain(
    model: string,
    retention: models.Retention | null,
    { dryRun }: { dryRun?: boolean } = {},
  ): Promise<models.ModelChange> {
    const path = at`/models/${model}/retention`;
    // A service of release 0.1 refuses this body. It would take a DELETE for a real one, whatever went with it.
    if (dryRun) return this.#api.call("PUT", path, { body: { keep: null, ...retention, dryRun } });
    return retention ? this.#api.call("PUT", path, { body: retention }) : this.#api.call("DELETE", path);
  }

  /** No version of a protected model can be deleted. */
  protect(model: string, { account }: accounts.AccountQuery = {}): Promise<models.Protection> {
    return this.#api.call("PUT", at`/models/${model}/protection` + queryOf({ account }));
  }

  /** For the operator. */
  unprotect(model: string, { account }: accounts.AccountQuery = {}): Promise<models.Protection> {
    return this.#api.call("DELETE", at`/models/${model}/protection` + queryOf({ account }));
  }
}
