CREATE TABLE "key_uses" (
	"key_id" uuid PRIMARY KEY NOT NULL,
	"used_at" timestamp with time zone NOT NULL
);
--> statement-breakpoint
CREATE TABLE "version_publishes" (
	"version_id" uuid NOT NULL,
	"id" uuid NOT NULL,
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"key" jsonb,
	"tag" text,
	"labels" jsonb NOT NULL,
	CONSTRAINT "version_publishes_pk" PRIMARY KEY("version_id","id")
);
--> statement-breakpoint
CREATE TABLE "unrecorded" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "unrecorded_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"account_id" uuid NOT NULL,
	"kind" text NOT NULL,
	"owner_id" uuid NOT NULL,
	"part" text COLLATE "C" DEFAULT '' NOT NULL,
	"is_removal" boolean DEFAULT false NOT NULL,
	"changed_at" bigint DEFAULT 0 NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
DROP INDEX "jobs_in_order";--> statement-breakpoint
ALTER TABLE "blobs" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "waits_for" text;--> statement-breakpoint
ALTER TABLE "publish_files" ADD COLUMN "is_inherited" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "upload_parts" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "key_uses" ADD CONSTRAINT "key_uses_key_id_keys_id_fk" FOREIGN KEY ("key_id") REFERENCES "public"."keys"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "version_publishes" ADD CONSTRAINT "version_publishes_version_id_versions_id_fk" FOREIGN KEY ("version_id") REFERENCES "public"."versions"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "unrecorded_in_order" ON "unrecorded" USING btree ("account_id","kind","created_at","is_removal");--> statement-breakpoint
ALTER TABLE "jobs" ADD CONSTRAINT "jobs_waits_for_jobs_key_fk" FOREIGN KEY ("waits_for") REFERENCES "public"."jobs"("key") ON DELETE set null ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "jobs_waiting" ON "jobs" USING btree ("waits_for") WHERE waits_for is not null;--> statement-breakpoint
CREATE INDEX "jobs_rolling_out" ON "jobs" USING btree ("account_id") WHERE kind = 'rollout';--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","kind",coalesce(store, ''),"due_at") WHERE waits_for is null;