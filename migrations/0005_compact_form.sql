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
ON CONFLICT DO NOTHING;
