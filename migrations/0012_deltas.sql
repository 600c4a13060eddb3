CREATE TABLE "futile_deltas" (
	"blob_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	"against" text NOT NULL,
	CONSTRAINT "futile_deltas_pk" PRIMARY KEY("blob_id","volume_id","against")
);
--> statement-breakpoint
ALTER TABLE "copies" DROP CONSTRAINT "copies_form";--> statement-breakpoint
DROP INDEX "copies_one_per_volume";--> statement-breakpoint
DROP INDEX "copies_compact";--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "against" text;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "base_map" jsonb;--> statement-breakpoint
ALTER TABLE "copies" ADD COLUMN "unsent" "bytea";--> statement-breakpoint
ALTER TABLE "futile_deltas" ADD CONSTRAINT "futile_deltas_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE UNIQUE INDEX "copies_one_per_volume" ON "copies" USING btree ("volume_id","blob_id",(role = 'compact'),coalesce(against, '')) WHERE state in ('writing', 'checking', 'ready') and object is null;--> statement-breakpoint
CREATE INDEX "copies_compact" ON "copies" USING btree ("volume_id","size") WHERE role in ('compact', 'delta') and state in ('writing', 'checking', 'ready');--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_delta" CHECK ((role = 'delta') = (against is not null and base_map is not null));--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_form" CHECK ((role in ('compact', 'delta')) = (block_index is not null));