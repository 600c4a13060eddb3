CREATE TABLE "wakeups" (
	"number" smallint PRIMARY KEY NOT NULL,
	"sent_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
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
CREATE TABLE "ranged_reads" (
	"key_id" text NOT NULL,
	"program" text NOT NULL,
	"host" text NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"etag" text NOT NULL,
	"bytes_left" bigint DEFAULT 0 NOT NULL,
	"open_replies" integer DEFAULT 0 NOT NULL,
	"is_outdated" boolean DEFAULT false NOT NULL,
	"abandoned_at" timestamp with time zone,
	"abandoned_by_client" timestamp with time zone,
	"started_at" timestamp with time zone DEFAULT now() NOT NULL,
	"active_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "ranged_reads_pk" PRIMARY KEY("key_id","program","host","path")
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
CREATE TABLE "tag_file_times" (
	"folder_id" uuid NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"modified_at" timestamp with time zone NOT NULL,
	CONSTRAINT "tag_file_times_pk" PRIMARY KEY("folder_id","path")
);
--> statement-breakpoint
CREATE TABLE "tag_folders" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"model_id" uuid NOT NULL,
	"tag" text COLLATE "C" NOT NULL,
	"endpoint_id" uuid,
	"version" text,
	"since" timestamp with time zone NOT NULL,
	"switched_at" timestamp with time zone NOT NULL
);
--> statement-breakpoint
DROP INDEX "jobs_in_order";--> statement-breakpoint
ALTER TABLE "blobs" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "volume_files" ADD COLUMN "checksum" jsonb;--> statement-breakpoint
ALTER TABLE "jobs" ADD COLUMN "waits_for" text;--> statement-breakpoint
ALTER TABLE "tags" ADD COLUMN "moved_from" text;--> statement-breakpoint
ALTER TABLE "publish_files" ADD COLUMN "is_inherited" boolean DEFAULT false NOT NULL;--> statement-breakpoint
ALTER TABLE "upload_parts" ADD COLUMN "arrival_sums" "bytea";--> statement-breakpoint
ALTER TABLE "key_uses" ADD CONSTRAINT "key_uses_key_id_keys_id_fk" FOREIGN KEY ("key_id") REFERENCES "public"."keys"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "version_publishes" ADD CONSTRAINT "version_publishes_version_id_versions_id_fk" FOREIGN KEY ("version_id") REFERENCES "public"."versions"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "tag_file_times" ADD CONSTRAINT "tag_file_times_folder_id_tag_folders_id_fk" FOREIGN KEY ("folder_id") REFERENCES "public"."tag_folders"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "tag_folders" ADD CONSTRAINT "tag_folders_model_id_models_id_fk" FOREIGN KEY ("model_id") REFERENCES "public"."models"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "tag_folders" ADD CONSTRAINT "tag_folders_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "ranged_reads_by_activity" ON "ranged_reads" USING btree ("active_at");--> statement-breakpoint
CREATE INDEX "ranged_reads_by_path" ON "ranged_reads" USING btree ("key_id","path");--> statement-breakpoint
CREATE INDEX "ranged_reads_listings" ON "ranged_reads" USING btree ("key_id","program","host") WHERE etag = '';--> statement-breakpoint
CREATE INDEX "unrecorded_in_order" ON "unrecorded" USING btree ("account_id","kind","created_at","is_removal");--> statement-breakpoint
CREATE UNIQUE INDEX "tag_folders_by_tag" ON "tag_folders" USING btree ("model_id","tag",coalesce(endpoint_id, model_id));--> statement-breakpoint
CREATE INDEX "tag_folders_by_endpoint" ON "tag_folders" USING btree ("endpoint_id");--> statement-breakpoint
ALTER TABLE "jobs" ADD CONSTRAINT "jobs_waits_for_jobs_key_fk" FOREIGN KEY ("waits_for") REFERENCES "public"."jobs"("key") ON DELETE set null ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "jobs_waiting" ON "jobs" USING btree ("waits_for") WHERE waits_for is not null;--> statement-breakpoint
CREATE INDEX "jobs_rolling_out" ON "jobs" USING btree ("account_id") WHERE kind = 'rollout';--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","kind",coalesce(store, ''),"due_at") WHERE waits_for is null;