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
ALTER TABLE "uploads" ALTER COLUMN "kind" SET NOT NULL;
