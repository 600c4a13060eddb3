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
