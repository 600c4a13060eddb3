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