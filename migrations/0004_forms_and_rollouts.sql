-- `publishes` held every kind of upload, so it is named for that, and each row says which kind it is.
ALTER TABLE "publishes" RENAME TO "uploads";--> statement-breakpoint
ALTER TABLE "publish_files" RENAME TO "upload_files";--> statement-breakpoint
ALTER TABLE "upload_files" RENAME COLUMN "publish_id" TO "upload_id";--> statement-breakpoint
ALTER TABLE "upload_parts" RENAME COLUMN "publish_id" TO "upload_id";--> statement-breakpoint
ALTER TABLE "uploads" RENAME CONSTRAINT "publishes_pkey" TO "uploads_pkey";--> statement-breakpoint
ALTER TABLE "uploads" RENAME CONSTRAINT "publishes_account_id_accounts_id_fk" TO "uploads_account_id_accounts_id_fk";--> statement-breakpoint
ALTER TABLE "uploads" RENAME CONSTRAINT "publishes_home_id_volumes_id_fk" TO "uploads_home_id_volumes_id_fk";--> statement-breakpoint
ALTER TABLE "uploads" RENAME CONSTRAINT "publishes_source_id_volumes_id_fk" TO "uploads_source_id_volumes_id_fk";--> statement-breakpoint
ALTER TABLE "upload_files" RENAME CONSTRAINT "publish_files_pk" TO "upload_files_pk";--> statement-breakpoint
ALTER TABLE "upload_files" RENAME CONSTRAINT "publish_files_publish_id_publishes_id_fk" TO "upload_files_upload_id_uploads_id_fk";--> statement-breakpoint
ALTER TABLE "upload_files" RENAME CONSTRAINT "publish_files_blob_id_blobs_id_fk" TO "upload_files_blob_id_blobs_id_fk";--> statement-breakpoint
ALTER TABLE "upload_parts" RENAME CONSTRAINT "upload_parts_publish_id_publishes_id_fk" TO "upload_parts_upload_id_uploads_id_fk";--> statement-breakpoint
ALTER INDEX "publishes_open" RENAME TO "uploads_open";--> statement-breakpoint
ALTER INDEX "publishes_by_age" RENAME TO "uploads_by_age";--> statement-breakpoint
ALTER INDEX "publish_files_by_blob" RENAME TO "upload_files_by_blob";--> statement-breakpoint
ALTER TABLE "uploads" ADD COLUMN "kind" text;--> statement-breakpoint
-- An import that has ended has lost its `hub`. It becomes a publish, which gives a repeated commit the same answer.
UPDATE "uploads" SET "kind" = CASE
  WHEN "streamed" IS NOT NULL THEN 'stream'
  WHEN "hub" IS NOT NULL THEN 'import'
  WHEN "target" IS NOT NULL AND "source_id" IS NOT NULL THEN 'snapshot'
  WHEN "target" IS NOT NULL THEN 'publish'
  WHEN "source_id" IS NOT NULL THEN 'copy'
  ELSE 'write'
END;--> statement-breakpoint
ALTER TABLE "uploads" ALTER COLUMN "kind" SET NOT NULL;--> statement-breakpoint
-- One kind of job makes a copy, and one checks a copy. What was the kind of each is now its reason.
-- One statement renames a job and all that wait for it, so the reference between them holds throughout.
WITH renamed AS (
  SELECT key, new_kind, reason, concat_ws(':', new_kind, reason) || substr(key, length(kind) + 1) AS new_key
  FROM jobs JOIN (VALUES
    ('fill', 'copy', 'fill'), ('bring', 'copy', 'transfer'), ('restore', 'copy', 'restore'),
    ('verify', 'check', 'verify'), ('sum', 'check', 'sum'), ('scrub', 'check', 'scrub'), ('recheck', 'check', 'recheck'),
    ('stocktake', 'reconcile', NULL)
  ) kinds (kind, new_kind, reason) USING (kind)
)
UPDATE jobs SET
  key = coalesce(own.new_key, jobs.key),
  kind = coalesce(own.new_kind, jobs.kind),
  subject = jobs.subject || jsonb_strip_nulls(jsonb_build_object('reason', own.reason)),
  waits_for = coalesce(awaited.new_key, jobs.waits_for)
FROM jobs former LEFT JOIN renamed own ON own.key = former.key LEFT JOIN renamed awaited ON awaited.key = former.waits_for
WHERE former.key = jobs.key AND coalesce(own.key, awaited.key) IS NOT NULL;--> statement-breakpoint
-- Jobs take turns by their task, so that one reason's backlog does not hold up another's.
ALTER TABLE "jobs" ADD COLUMN "task" text GENERATED ALWAYS AS (coalesce(subject->>'reason', kind)) STORED;--> statement-breakpoint
DROP INDEX "jobs_in_order";--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","task",coalesce(store, ''),"due_at") WHERE waits_for is null;--> statement-breakpoint
-- As before, but that it looks for the job by its task, which the index now has.
CREATE OR REPLACE FUNCTION queue_recording(account uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  global_store text := (SELECT value FROM settings WHERE name = 'global_store');
  moment timestamptz := clock_timestamp();
  batch_ends timestamptz := moment + interval '2 seconds';
BEGIN
  PERFORM FROM jobs
  WHERE account_id = account AND task = 'record' AND coalesce(store, '') = global_store
    AND due_at > moment AND due_at <= batch_ends AND lease IS NULL AND waits_for IS NULL AND subject->>'accountId' IS NOT NULL
  LIMIT 1 FOR KEY SHARE SKIP LOCKED;
  IF NOT FOUND THEN
    INSERT INTO jobs (key, kind, subject, account_id, store, priority, due_at)
    VALUES ('record:' || gen_random_uuid(), 'record', jsonb_build_object('accountId', account), account, global_store, 1, batch_ends);
  END IF;
END $$;--> statement-breakpoint
ALTER TABLE "stocktakes" RENAME TO "reconciliations";--> statement-breakpoint
ALTER TABLE "reconciliations" RENAME CONSTRAINT "stocktakes_pk" TO "reconciliations_pk";
--> statement-breakpoint
ALTER TABLE "blobs" ADD COLUMN "compact_size" bigint;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "block_index" "bytea";--> statement-breakpoint
ALTER TABLE "endpoints" ADD COLUMN "compact" boolean DEFAULT true NOT NULL;--> statement-breakpoint
-- A rollout's last step asks for its endpoint's compact forms, so the endpoints that exist each get one.
INSERT INTO jobs (key, kind, subject, account_id, priority)
SELECT 'rollout:' || id, 'rollout', jsonb_build_object('endpointId', id), account_id, 0 FROM endpoints
ON CONFLICT DO NOTHING;--> statement-breakpoint
ALTER TABLE "cold_starts" ADD COLUMN "saved_bytes" double precision DEFAULT 0 NOT NULL;--> statement-breakpoint
CREATE TABLE "compile_caches" (
	"release_id" text NOT NULL,
	"fingerprint" text NOT NULL,
	"blob_id" uuid NOT NULL,
	"upload_id" uuid,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "compile_caches_pk" PRIMARY KEY("release_id","fingerprint")
);
--> statement-breakpoint
ALTER TABLE "endpoints" ADD COLUMN "compile_cache" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "compile_caches" ADD CONSTRAINT "compile_caches_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "compile_caches" ADD CONSTRAINT "compile_caches_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "compile_caches" ADD CONSTRAINT "compile_caches_upload_id_uploads_id_fk" FOREIGN KEY ("upload_id") REFERENCES "public"."uploads"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "compile_caches_by_blob" ON "compile_caches" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "compile_caches_by_upload" ON "compile_caches" USING btree ("upload_id");
--> statement-breakpoint
DROP INDEX "jobs_in_order";--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","task",coalesce(store, ''),"priority","due_at") WHERE waits_for is null;
--> statement-breakpoint
CREATE TABLE "standby_objects" (
	"key" text COLLATE "C" PRIMARY KEY NOT NULL,
	"subject" text COLLATE "C" NOT NULL,
	"made_at" bigint NOT NULL,
	"account_id" uuid NOT NULL,
	"endpoint_id" uuid,
	"body" text,
	"pages" jsonb,
	"delete_at" timestamp with time zone,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "standby_versions" (
	"version_id" uuid PRIMARY KEY NOT NULL,
	"account_id" uuid NOT NULL,
	"subject" text COLLATE "C" NOT NULL,
	"is_stale" boolean DEFAULT true NOT NULL,
	"pages" jsonb,
	"draft" jsonb,
	"step" integer DEFAULT 0 NOT NULL,
	"rests_until" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE INDEX "standby_by_subject" ON "standby_objects" USING btree ("subject","made_at");--> statement-breakpoint
CREATE INDEX "standby_by_endpoint" ON "standby_objects" USING btree ("endpoint_id") WHERE endpoint_id is not null;--> statement-breakpoint
CREATE INDEX "standby_unwritten" ON "standby_objects" USING btree ("account_id") WHERE body is not null;--> statement-breakpoint
CREATE INDEX "standby_to_delete" ON "standby_objects" USING btree ("delete_at") WHERE delete_at is not null;--> statement-breakpoint
CREATE INDEX "standby_versions_behind" ON "standby_versions" USING btree ("account_id") WHERE is_stale or draft is not null;
--> statement-breakpoint
-- A version has a standby while a release references it.
CREATE FUNCTION list_served_version() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  served uuid := coalesce(NEW.version_id, OLD.version_id);
BEGIN
  PERFORM list_unrecorded(
    (SELECT account_id FROM versions v JOIN models m ON m.id = v.model_id WHERE v.id = served), 'standby', served, ARRAY[''], false, false);
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR DELETE ON release_versions FOR EACH ROW EXECUTE FUNCTION list_served_version();
--> statement-breakpoint
-- The standby names the ready copies of the files in releases.
CREATE FUNCTION list_served_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM release_files WHERE blob_id = OLD.blob_id) THEN
    PERFORM list_unrecorded((SELECT account_id FROM volumes WHERE id = OLD.volume_id), 'copy', OLD.blob_id, ARRAY[''], false, false);
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_served_updated AFTER UPDATE OF state, object ON copies FOR EACH ROW
  WHEN ((OLD.state = 'ready') <> (NEW.state = 'ready') OR OLD.object IS DISTINCT FROM NEW.object) EXECUTE FUNCTION list_served_copy();
--> statement-breakpoint
CREATE TRIGGER list_served_deleted AFTER DELETE ON copies FOR EACH ROW WHEN (OLD.state = 'ready') EXECUTE FUNCTION list_served_copy();
--> statement-breakpoint
-- Has the jobs give every key, endpoint and served version a new state.
CREATE FUNCTION renew_standby() RETURNS void LANGUAGE sql AS $$
  INSERT INTO unrecorded (account_id, kind, owner_id)
  SELECT account_id, 'standby', id FROM keys
  UNION ALL SELECT account_id, 'standby', id FROM endpoints
  UNION ALL SELECT m.account_id, 'standby', v.id FROM versions v JOIN models m ON m.id = v.model_id
    WHERE v.id IN (SELECT version_id FROM release_versions)
  UNION ALL SELECT account_id, 'standby', version_id FROM standby_versions;
  SELECT queue_recording(id) FROM accounts;
$$;
--> statement-breakpoint
SELECT renew_standby();
--> statement-breakpoint
CREATE TABLE "fill_parts" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "fill_parts_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"copy_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	"part" integer NOT NULL,
	"holder" uuid,
	"taken_at" timestamp with time zone,
	"held_until" timestamp with time zone,
	"has_failed" boolean DEFAULT false NOT NULL,
	CONSTRAINT "fill_parts_once" UNIQUE("copy_id","part")
);
--> statement-breakpoint
CREATE TABLE "fill_readers" (
	"volume_id" uuid NOT NULL,
	"reader" uuid NOT NULL,
	"first_blob_id" uuid NOT NULL,
	"blob_ids" uuid[] NOT NULL,
	"wanted" jsonb NOT NULL,
	"asked_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "fill_readers_pk" PRIMARY KEY("volume_id","reader","first_blob_id")
);
--> statement-breakpoint
CREATE TABLE "pieces" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"copy_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	"store" text NOT NULL,
	"part" integer NOT NULL,
	"size" bigint DEFAULT 0 NOT NULL,
	"is_whole" boolean DEFAULT false NOT NULL,
	"delete_at" timestamp with time zone
);
--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "moved_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "rates" jsonb;--> statement-breakpoint
ALTER TABLE "fill_parts" ADD CONSTRAINT "fill_parts_copy_id_copies_id_fk" FOREIGN KEY ("copy_id") REFERENCES "public"."copies"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "fill_parts_in_order" ON "fill_parts" USING btree ("volume_id","id");--> statement-breakpoint
CREATE INDEX "fill_readers_by_time" ON "fill_readers" USING btree ("volume_id","asked_at");--> statement-breakpoint
CREATE INDEX "pieces_in_use" ON "pieces" USING btree ("copy_id","part") WHERE delete_at is null;--> statement-breakpoint
CREATE INDEX "pieces_by_volume" ON "pieces" USING btree ("volume_id");--> statement-breakpoint
CREATE INDEX "pieces_to_delete" ON "pieces" USING btree ("store","delete_at") WHERE delete_at is not null;--> statement-breakpoint
CREATE INDEX "copies_by_movement" ON "copies" USING btree ("volume_id","moved_at") WHERE moved_at is not null;
--> statement-breakpoint
ALTER TABLE "endpoints" ADD COLUMN "canary" double precision DEFAULT 0 NOT NULL;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "cause" jsonb;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "switched_by" jsonb;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "canary_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "live_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "ended_canary" text;
--> statement-breakpoint
CREATE TABLE "cold_releases" (
	"release_id" text PRIMARY KEY NOT NULL,
	"is_held" boolean DEFAULT false NOT NULL
);
--> statement-breakpoint
CREATE TABLE "deliveries" (
	"webhook_id" uuid NOT NULL,
	"account_id" uuid NOT NULL,
	"position" bigint NOT NULL,
	"due_at" timestamp with time zone DEFAULT clock_timestamp(),
	"attempts" integer DEFAULT 0 NOT NULL,
	"problem" text,
	"tried_at" timestamp with time zone,
	CONSTRAINT "deliveries_pk" PRIMARY KEY("webhook_id","position")
);
--> statement-breakpoint
CREATE TABLE "events" (
	"account_id" uuid NOT NULL,
	"position" bigint NOT NULL,
	"type" text NOT NULL,
	"data" jsonb NOT NULL,
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	CONSTRAINT "events_pk" PRIMARY KEY("account_id","position")
);
--> statement-breakpoint
CREATE TABLE "webhooks" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"origin" text NOT NULL,
	"events" jsonb NOT NULL,
	"sealed_secret" text,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
ALTER TABLE "cold_releases" ADD CONSTRAINT "cold_releases_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "deliveries" ADD CONSTRAINT "deliveries_webhook_id_webhooks_id_fk" FOREIGN KEY ("webhook_id") REFERENCES "public"."webhooks"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "deliveries" ADD CONSTRAINT "deliveries_event_fk" FOREIGN KEY ("account_id","position") REFERENCES "public"."events"("account_id","position") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "events" ADD CONSTRAINT "events_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "webhooks" ADD CONSTRAINT "webhooks_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "deliveries_by_event" ON "deliveries" USING btree ("account_id","position");--> statement-breakpoint
CREATE INDEX "deliveries_in_order" ON "deliveries" USING btree ("webhook_id","due_at","position");--> statement-breakpoint
CREATE INDEX "events_by_age" ON "events" USING btree ("at");--> statement-breakpoint
CREATE INDEX "webhooks_by_account" ON "webhooks" USING btree ("account_id");
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR UPDATE ON webhooks FOR EACH ROW EXECUTE FUNCTION list_row('webhook');
--> statement-breakpoint
INSERT INTO cold_releases (release_id) SELECT id FROM releases WHERE state = 'warming';
--> statement-breakpoint
CREATE TABLE "worker_runs" (
	"endpoint_id" uuid NOT NULL,
	"number" bigint NOT NULL,
	"worker" text COLLATE "C" NOT NULL,
	"release_id" text NOT NULL,
	"region" text,
	"since" timestamp with time zone NOT NULL,
	"seen_at" timestamp with time zone NOT NULL,
	"follows_until" timestamp with time zone,
	CONSTRAINT "worker_runs_pk" PRIMARY KEY("endpoint_id","number","worker")
);
--> statement-breakpoint
ALTER TABLE "worker_runs" ADD CONSTRAINT "worker_runs_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "worker_runs_by_worker" ON "worker_runs" USING btree ("endpoint_id","worker","number");--> statement-breakpoint
CREATE INDEX "worker_runs_following" ON "worker_runs" USING btree ("endpoint_id","follows_until") WHERE follows_until is not null;--> statement-breakpoint
CREATE INDEX "worker_runs_by_age" ON "worker_runs" USING btree ("seen_at");
--> statement-breakpoint
CREATE TABLE "futile_deltas" (
	"blob_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	"against" text NOT NULL,
	CONSTRAINT "futile_deltas_pk" PRIMARY KEY("blob_id","volume_id","against")
);
--> statement-breakpoint
DROP INDEX "copies_one_per_volume";--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "against" text;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "base_map" jsonb;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "unsent" "bytea";--> statement-breakpoint
ALTER TABLE "futile_deltas" ADD CONSTRAINT "futile_deltas_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE UNIQUE INDEX "copies_one_per_volume" ON "copies" USING btree ("volume_id","blob_id",(role = 'compact'),coalesce(against, '')) WHERE state in ('writing', 'checking', 'ready') and object is null;--> statement-breakpoint
CREATE INDEX "copies_compact" ON "copies" USING btree ("volume_id","size") WHERE role in ('compact', 'delta') and state in ('writing', 'checking', 'ready');--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_delta" CHECK ((role = 'delta') = (against is not null and base_map is not null));--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_form" CHECK ((role in ('compact', 'delta')) = (block_index is not null));
--> statement-breakpoint
CREATE TABLE "endpoint_usage" (
	"volume_id" uuid NOT NULL,
	"day" date NOT NULL,
	"endpoint" text NOT NULL,
	"reads" bigint DEFAULT 0 NOT NULL,
	"planned_bytes" bigint DEFAULT 0 NOT NULL,
	CONSTRAINT "endpoint_usage_pk" PRIMARY KEY("volume_id","day","endpoint")
);
--> statement-breakpoint
ALTER TABLE "models" ADD COLUMN "former_names" jsonb DEFAULT '[]'::jsonb NOT NULL;--> statement-breakpoint
ALTER TABLE "endpoint_usage" ADD CONSTRAINT "endpoint_usage_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;
--> statement-breakpoint
CREATE INDEX "endpoints_with_canaries" ON "endpoints" USING btree ("account_id") WHERE canary > 0;
