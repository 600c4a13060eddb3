CREATE TABLE "key_uses" (
	"key_id" uuid PRIMARY KEY NOT NULL,
	"used_at" timestamp with time zone NOT NULL
);
--> statement-breakpoint
DROP INDEX "jobs_in_order";--> statement-breakpoint
ALTER TABLE "blobs" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "waits_for" text;--> statement-breakpoint
ALTER TABLE "upload_parts" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "key_uses" ADD CONSTRAINT "key_uses_key_id_keys_id_fk" FOREIGN KEY ("key_id") REFERENCES "public"."keys"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "jobs" ADD CONSTRAINT "jobs_waits_for_jobs_key_fk" FOREIGN KEY ("waits_for") REFERENCES "public"."jobs"("key") ON DELETE set null ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "jobs_waiting" ON "jobs" USING btree ("waits_for") WHERE waits_for is not null;--> statement-breakpoint
CREATE INDEX "jobs_rolling_out" ON "jobs" USING btree ("account_id") WHERE kind = 'rollout';--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","kind",coalesce(store, ''),"due_at") WHERE waits_for is null;