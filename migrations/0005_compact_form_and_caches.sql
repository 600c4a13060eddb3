DROP INDEX "copies_one_per_volume";--> statement-breakpoint
ALTER TABLE "blobs" ADD COLUMN "compact_size" bigint;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "block_index" "bytea";--> statement-breakpoint
ALTER TABLE "endpoints" ADD COLUMN "compact" boolean DEFAULT true NOT NULL;--> statement-breakpoint
CREATE INDEX "copies_compact" ON "copies" USING btree ("volume_id","size") WHERE role = 'compact' and state in ('writing', 'checking', 'ready');--> statement-breakpoint
CREATE UNIQUE INDEX "copies_one_per_volume" ON "copies" USING btree ("volume_id","blob_id",(role = 'compact')) WHERE state in ('writing', 'checking', 'ready') and object is null;--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_form" CHECK ((role = 'compact') = (block_index is not null));--> statement-breakpoint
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
