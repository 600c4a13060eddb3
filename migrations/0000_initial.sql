CREATE TABLE "accounts" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"name" text NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "accounts_name_unique" UNIQUE("name")
);
--> statement-breakpoint
CREATE TABLE "settings" (
	"name" text PRIMARY KEY NOT NULL,
	"value" text NOT NULL
);
--> statement-breakpoint
CREATE TABLE "cold_starts" (
	"endpoint_id" uuid NOT NULL,
	"span" text NOT NULL,
	"start" timestamp with time zone NOT NULL,
	"region" text NOT NULL,
	"release_id" text NOT NULL,
	"count" bigint DEFAULT 0 NOT NULL,
	"failures" bigint DEFAULT 0 NOT NULL,
	"slowest_seconds" double precision NOT NULL,
	"durations" jsonb NOT NULL,
	"disk_bytes" double precision NOT NULL,
	"network_bytes" double precision NOT NULL,
	"global_bytes" double precision NOT NULL,
	"external_bytes" double precision NOT NULL,
	"expires_at" timestamp with time zone NOT NULL,
	CONSTRAINT "cold_starts_pk" PRIMARY KEY("endpoint_id","span","start","region","release_id")
);
--> statement-breakpoint
CREATE TABLE "pulls" (
	"release_id" text NOT NULL,
	"minute" timestamp with time zone NOT NULL,
	"count" integer NOT NULL,
	CONSTRAINT "pulls_pk" PRIMARY KEY("release_id","minute")
);
--> statement-breakpoint
CREATE TABLE "reads" (
	"volume_id" uuid NOT NULL,
	"blob_id" uuid NOT NULL,
	"heat" double precision NOT NULL,
	CONSTRAINT "reads_pk" PRIMARY KEY("blob_id","volume_id")
);
--> statement-breakpoint
CREATE TABLE "usage" (
	"volume_id" uuid NOT NULL,
	"day" date NOT NULL,
	"stored_bytes" bigint DEFAULT 0 NOT NULL,
	"sampled_at" timestamp with time zone,
	"reads" bigint DEFAULT 0 NOT NULL,
	"writes" bigint DEFAULT 0 NOT NULL,
	"planned_bytes" bigint DEFAULT 0 NOT NULL,
	"hit_bytes" bigint DEFAULT 0 NOT NULL,
	"miss_bytes" bigint DEFAULT 0 NOT NULL,
	CONSTRAINT "usage_pk" PRIMARY KEY("volume_id","day")
);
--> statement-breakpoint
CREATE TABLE "audit_log" (
	"id" bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY (sequence name "audit_log_id_seq" INCREMENT BY 1 MINVALUE 1 MAXVALUE 9223372036854775807 START WITH 1 CACHE 1),
	"account_id" uuid NOT NULL,
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	"key_id" text,
	"key_name" text,
	"action" text NOT NULL,
	"subject" text NOT NULL,
	"details" jsonb NOT NULL,
	"batch" text
);
--> statement-breakpoint
CREATE TABLE "blobs" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"size" bigint NOT NULL,
	"digest" text,
	"claimant" text DEFAULT '' NOT NULL,
	"chunk_sums" "bytea" DEFAULT ''::bytea NOT NULL,
	"block_sums" "bytea" DEFAULT ''::bytea NOT NULL,
	"arrival_crc" "bytea",
	"sha256" text,
	"may_be_loose" boolean DEFAULT true NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "blobs_by_digest" UNIQUE("account_id","digest","claimant")
);
--> statement-breakpoint
CREATE TABLE "chunks" (
	"blob_id" uuid NOT NULL,
	"position" integer NOT NULL,
	"sha256" "bytea" NOT NULL,
	CONSTRAINT "chunks_pk" PRIMARY KEY("blob_id","position")
);
--> statement-breakpoint
CREATE TABLE "copies" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"blob_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	"role" text NOT NULL,
	"state" text NOT NULL,
	"size" bigint NOT NULL,
	"store_name" text,
	"pinned_by" text,
	"known_heat" double precision DEFAULT 0 NOT NULL,
	"object" jsonb,
	"upload_id" text,
	"written_bytes" bigint DEFAULT 0 NOT NULL,
	"checked_sums" "bytea" DEFAULT ''::bytea NOT NULL,
	"checked_at" timestamp with time zone,
	"problem" text,
	"keep_until" timestamp with time zone,
	"delete_at" timestamp with time zone,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "hub_hashes" (
	"account_id" uuid NOT NULL,
	"hash" text NOT NULL,
	"blob_id" uuid NOT NULL,
	CONSTRAINT "hub_hashes_pk" PRIMARY KEY("account_id","hash")
);
--> statement-breakpoint
CREATE TABLE "volume_totals" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"volume_id" uuid NOT NULL,
	"role" text NOT NULL,
	"state" text NOT NULL,
	"pinned_by" text,
	"bytes" bigint NOT NULL
);
--> statement-breakpoint
CREATE TABLE "attachments" (
	"endpoint_id" uuid NOT NULL,
	"volume_id" uuid NOT NULL,
	CONSTRAINT "attachments_pk" PRIMARY KEY("endpoint_id","volume_id")
);
--> statement-breakpoint
CREATE TABLE "endpoints" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"mounts" jsonb NOT NULL,
	"tier" text,
	"lazy" boolean NOT NULL,
	"pin" jsonb NOT NULL,
	"allow" jsonb NOT NULL,
	"warm_up" jsonb,
	"is_rolled_back" boolean DEFAULT false NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "endpoints_by_name" UNIQUE("account_id","name")
);
--> statement-breakpoint
CREATE TABLE "release_files" (
	"release_id" text NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"kind" text NOT NULL,
	"blob_id" uuid NOT NULL,
	"pinned" boolean NOT NULL,
	CONSTRAINT "release_files_pk" PRIMARY KEY("release_id","path")
);
--> statement-breakpoint
CREATE TABLE "release_versions" (
	"release_id" text NOT NULL,
	"version_id" uuid NOT NULL,
	CONSTRAINT "release_versions_pk" PRIMARY KEY("release_id","version_id")
);
--> statement-breakpoint
CREATE TABLE "releases" (
	"id" text PRIMARY KEY NOT NULL,
	"endpoint_id" uuid NOT NULL,
	"state" text NOT NULL,
	"models" jsonb NOT NULL,
	"files" integer NOT NULL,
	"bytes" bigint NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"expires_at" timestamp with time zone,
	"is_dropped" boolean DEFAULT false NOT NULL
);
--> statement-breakpoint
CREATE TABLE "volume_files" (
	"volume_id" uuid NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"blob_id" uuid NOT NULL,
	"etag" text NOT NULL,
	"content_type" text NOT NULL,
	"metadata" jsonb,
	"modified_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "volume_files_pk" PRIMARY KEY("volume_id","path")
);
--> statement-breakpoint
CREATE TABLE "jobs" (
	"key" text PRIMARY KEY NOT NULL,
	"kind" text NOT NULL,
	"subject" jsonb NOT NULL,
	"account_id" uuid NOT NULL,
	"store" text,
	"priority" smallint NOT NULL,
	"due_at" timestamp with time zone DEFAULT now() NOT NULL,
	"lease" uuid,
	"asked_again" boolean DEFAULT false NOT NULL,
	"failures" integer DEFAULT 0 NOT NULL,
	"problem" text,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "keys" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"name" text NOT NULL,
	"role" text NOT NULL,
	"endpoint_id" uuid,
	"grants" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"scope" jsonb,
	"rate_limit" integer,
	"made_by" text DEFAULT 'operator' NOT NULL,
	"expires_at" timestamp with time zone,
	"revoked_at" timestamp with time zone,
	"hash" text NOT NULL,
	"access_key_id" text NOT NULL,
	"sealed_secret" text NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "keys_hash_unique" UNIQUE("hash"),
	CONSTRAINT "keys_access_key_id_unique" UNIQUE("access_key_id")
);
--> statement-breakpoint
CREATE TABLE "models" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"home_id" uuid NOT NULL,
	"retention" jsonb,
	"is_protected" boolean DEFAULT false NOT NULL,
	"retained_at" timestamp with time zone DEFAULT now() NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "models_by_name" UNIQUE("account_id","name")
);
--> statement-breakpoint
CREATE TABLE "tags" (
	"model_id" uuid NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"version_id" uuid NOT NULL,
	"moved_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "tags_pk" PRIMARY KEY("model_id","name")
);
--> statement-breakpoint
CREATE TABLE "version_files" (
	"version_id" uuid NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"kind" text NOT NULL,
	"blob_id" uuid NOT NULL,
	CONSTRAINT "version_files_pk" PRIMARY KEY("version_id","path")
);
--> statement-breakpoint
CREATE TABLE "versions" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"model_id" uuid NOT NULL,
	"hash" text COLLATE "C" NOT NULL,
	"labels" jsonb NOT NULL,
	"files" integer NOT NULL,
	"bytes" bigint NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"delete_at" timestamp with time zone,
	"deleted_tags" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"restored_at" timestamp with time zone,
	CONSTRAINT "versions_by_hash" UNIQUE("model_id","hash")
);
--> statement-breakpoint
CREATE TABLE "publish_files" (
	"publish_id" uuid NOT NULL,
	"path" text COLLATE "C" NOT NULL,
	"kind" text NOT NULL,
	"blob_id" uuid NOT NULL,
	CONSTRAINT "publish_files_pk" PRIMARY KEY("publish_id","path")
);
--> statement-breakpoint
CREATE TABLE "publishes" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"key_id" text,
	"home_id" uuid NOT NULL,
	"source_id" uuid,
	"target" jsonb,
	"hub" jsonb,
	"streamed" jsonb,
	"terms" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"files" integer DEFAULT 0 NOT NULL,
	"result" jsonb,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"touched_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "upload_parts" (
	"publish_id" uuid NOT NULL,
	"number" integer NOT NULL,
	"size" bigint NOT NULL,
	"md5" text NOT NULL,
	"checksum" jsonb,
	"crc32" "bytea" NOT NULL,
	"store_etag" text NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "upload_parts_pk" PRIMARY KEY("publish_id","number")
);
--> statement-breakpoint
CREATE TABLE "records" (
	"name" text COLLATE "C" PRIMARY KEY NOT NULL,
	"account_id" uuid NOT NULL,
	"body" jsonb,
	"manifest" jsonb,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "strays" (
	"store" text NOT NULL,
	"key" text NOT NULL,
	"delete_at" timestamp with time zone,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "strays_pk" PRIMARY KEY("store","key")
);
--> statement-breakpoint
CREATE TABLE "stocktakes" (
	"check_id" uuid NOT NULL,
	"store" text NOT NULL,
	"is_deep" boolean NOT NULL,
	"cursor" jsonb NOT NULL,
	"findings" jsonb DEFAULT '[]'::jsonb NOT NULL,
	"objects" integer DEFAULT 0 NOT NULL,
	"copies" integer DEFAULT 0 NOT NULL,
	"bytes_read" bigint DEFAULT 0 NOT NULL,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	CONSTRAINT "stocktakes_pk" PRIMARY KEY("check_id","store")
);
--> statement-breakpoint
CREATE TABLE "stores" (
	"name" text PRIMARY KEY NOT NULL,
	"marker" text,
	"seen_at" timestamp with time zone,
	"runner_seen_at" timestamp with time zone,
	"problem" text
);
--> statement-breakpoint
CREATE TABLE "volumes" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"name" text COLLATE "C" NOT NULL,
	"label" text,
	"kind" text NOT NULL,
	"store" text,
	"bucket" jsonb,
	"sealed_secret" text,
	"size" bigint,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL,
	"deleted_at" timestamp with time zone,
	"sampled_at" timestamp with time zone DEFAULT 'epoch' NOT NULL
);
--> statement-breakpoint
CREATE TABLE "weight_indexes" (
	"blob_id" uuid PRIMARY KEY NOT NULL,
	"summary" jsonb NOT NULL,
	"tensors" text
);
--> statement-breakpoint
ALTER TABLE "cold_starts" ADD CONSTRAINT "cold_starts_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "pulls" ADD CONSTRAINT "pulls_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "reads" ADD CONSTRAINT "reads_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "reads" ADD CONSTRAINT "reads_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "usage" ADD CONSTRAINT "usage_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "audit_log" ADD CONSTRAINT "audit_log_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "blobs" ADD CONSTRAINT "blobs_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "chunks" ADD CONSTRAINT "chunks_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "copies" ADD CONSTRAINT "copies_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "hub_hashes" ADD CONSTRAINT "hub_hashes_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "hub_hashes" ADD CONSTRAINT "hub_hashes_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "attachments" ADD CONSTRAINT "attachments_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "attachments" ADD CONSTRAINT "attachments_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "endpoints" ADD CONSTRAINT "endpoints_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "release_files" ADD CONSTRAINT "release_files_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "release_files" ADD CONSTRAINT "release_files_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "release_versions" ADD CONSTRAINT "release_versions_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "release_versions" ADD CONSTRAINT "release_versions_version_id_versions_id_fk" FOREIGN KEY ("version_id") REFERENCES "public"."versions"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "releases" ADD CONSTRAINT "releases_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "volume_files" ADD CONSTRAINT "volume_files_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "volume_files" ADD CONSTRAINT "volume_files_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "jobs" ADD CONSTRAINT "jobs_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "keys" ADD CONSTRAINT "keys_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "keys" ADD CONSTRAINT "keys_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "models" ADD CONSTRAINT "models_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "models" ADD CONSTRAINT "models_home_id_volumes_id_fk" FOREIGN KEY ("home_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "tags" ADD CONSTRAINT "tags_model_id_models_id_fk" FOREIGN KEY ("model_id") REFERENCES "public"."models"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "tags" ADD CONSTRAINT "tags_version_id_versions_id_fk" FOREIGN KEY ("version_id") REFERENCES "public"."versions"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "version_files" ADD CONSTRAINT "version_files_version_id_versions_id_fk" FOREIGN KEY ("version_id") REFERENCES "public"."versions"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "version_files" ADD CONSTRAINT "version_files_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "versions" ADD CONSTRAINT "versions_model_id_models_id_fk" FOREIGN KEY ("model_id") REFERENCES "public"."models"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "publish_files" ADD CONSTRAINT "publish_files_publish_id_publishes_id_fk" FOREIGN KEY ("publish_id") REFERENCES "public"."publishes"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "publish_files" ADD CONSTRAINT "publish_files_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "publishes" ADD CONSTRAINT "publishes_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "publishes" ADD CONSTRAINT "publishes_home_id_volumes_id_fk" FOREIGN KEY ("home_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "publishes" ADD CONSTRAINT "publishes_source_id_volumes_id_fk" FOREIGN KEY ("source_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "upload_parts" ADD CONSTRAINT "upload_parts_publish_id_publishes_id_fk" FOREIGN KEY ("publish_id") REFERENCES "public"."publishes"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "records" ADD CONSTRAINT "records_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "strays" ADD CONSTRAINT "strays_store_stores_name_fk" FOREIGN KEY ("store") REFERENCES "public"."stores"("name") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "volumes" ADD CONSTRAINT "volumes_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "volumes" ADD CONSTRAINT "volumes_store_stores_name_fk" FOREIGN KEY ("store") REFERENCES "public"."stores"("name") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "weight_indexes" ADD CONSTRAINT "weight_indexes_blob_id_blobs_id_fk" FOREIGN KEY ("blob_id") REFERENCES "public"."blobs"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "cold_starts_expiring" ON "cold_starts" USING btree ("expires_at");--> statement-breakpoint
CREATE INDEX "pulls_by_minute" ON "pulls" USING btree ("minute");--> statement-breakpoint
CREATE INDEX "reads_by_heat" ON "reads" USING btree ("heat");--> statement-breakpoint
CREATE INDEX "audit_log_in_order" ON "audit_log" USING btree ("account_id","id");--> statement-breakpoint
CREATE INDEX "audit_log_by_age" ON "audit_log" USING btree ("at");--> statement-breakpoint
CREATE UNIQUE INDEX "audit_log_batches" ON "audit_log" USING btree ("batch") WHERE batch is not null;--> statement-breakpoint
CREATE INDEX "blobs_claimed" ON "blobs" USING btree ("claimant") WHERE digest is null;--> statement-breakpoint
CREATE INDEX "blobs_loose" ON "blobs" USING btree ("id") WHERE may_be_loose;--> statement-breakpoint
CREATE INDEX "chunks_by_sum" ON "chunks" USING btree ("sha256");--> statement-breakpoint
CREATE UNIQUE INDEX "copies_one_per_volume" ON "copies" USING btree ("volume_id","blob_id") WHERE state in ('writing', 'checking', 'ready') and object is null;--> statement-breakpoint
CREATE INDEX "copies_by_object" ON "copies" USING btree ("volume_id",(object->>'path')) WHERE object is not null;--> statement-breakpoint
CREATE INDEX "copies_to_watch" ON "copies" USING btree ("checked_at") WHERE object is not null;--> statement-breakpoint
CREATE INDEX "copies_by_blob" ON "copies" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "copies_by_volume" ON "copies" USING btree ("volume_id","blob_id");--> statement-breakpoint
CREATE INDEX "copies_to_evict" ON "copies" USING btree ("volume_id",(case when state <> 'ready' then 'filling' when pinned_by is null then 'idle' else 'rollback' end),"known_heat") WHERE role = 'replica' and state in ('writing', 'checking', 'ready') and coalesce(pinned_by, 'previous') = 'previous';--> statement-breakpoint
CREATE INDEX "copies_to_scrub" ON "copies" USING btree ("store_name","checked_at") WHERE state = 'ready';--> statement-breakpoint
CREATE INDEX "copies_found_bad" ON "copies" USING btree ("store_name") WHERE problem is not null;--> statement-breakpoint
CREATE INDEX "copies_to_delete" ON "copies" USING btree ("store_name","delete_at") WHERE state = 'deleting';--> statement-breakpoint
CREATE INDEX "hub_hashes_by_blob" ON "hub_hashes" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "volume_totals_by_volume" ON "volume_totals" USING btree ("volume_id");--> statement-breakpoint
CREATE INDEX "attachments_by_volume" ON "attachments" USING btree ("volume_id");--> statement-breakpoint
CREATE INDEX "endpoints_by_mount" ON "endpoints" USING gin ("mounts" jsonb_path_ops) WITH (fastupdate=off);--> statement-breakpoint
CREATE INDEX "endpoints_that_allow" ON "endpoints" USING btree ("account_id") WHERE allow <> '[]';--> statement-breakpoint
CREATE INDEX "release_files_by_blob" ON "release_files" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "release_versions_by_version" ON "release_versions" USING btree ("version_id");--> statement-breakpoint
CREATE UNIQUE INDEX "releases_one_per_state" ON "releases" USING btree ("endpoint_id","state") WHERE state in ('warming', 'live', 'previous');--> statement-breakpoint
CREATE INDEX "releases_by_endpoint" ON "releases" USING btree ("endpoint_id","created_at");--> statement-breakpoint
CREATE INDEX "releases_expiring" ON "releases" USING btree ("expires_at") WHERE not is_dropped;--> statement-breakpoint
CREATE INDEX "volume_files_by_blob" ON "volume_files" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","kind",coalesce(store, ''),"due_at");--> statement-breakpoint
CREATE INDEX "jobs_leased" ON "jobs" USING btree ("account_id") WHERE lease is not null;--> statement-breakpoint
CREATE INDEX "keys_by_endpoint" ON "keys" USING btree ("endpoint_id");--> statement-breakpoint
CREATE INDEX "keys_by_name" ON "keys" USING btree ("account_id","name");--> statement-breakpoint
CREATE INDEX "models_by_home" ON "models" USING btree ("home_id");--> statement-breakpoint
CREATE INDEX "models_to_retain" ON "models" USING btree ("retained_at") WHERE retention is not null;--> statement-breakpoint
CREATE INDEX "tags_by_version" ON "tags" USING btree ("version_id");--> statement-breakpoint
CREATE INDEX "version_files_by_blob" ON "version_files" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "versions_deleted" ON "versions" USING btree ("delete_at") WHERE delete_at is not null;--> statement-breakpoint
CREATE INDEX "publish_files_by_blob" ON "publish_files" USING btree ("blob_id");--> statement-breakpoint
CREATE INDEX "publishes_open" ON "publishes" USING btree ("home_id") WHERE result is null;--> statement-breakpoint
CREATE INDEX "publishes_by_age" ON "publishes" USING btree ("touched_at");--> statement-breakpoint
CREATE INDEX "records_unwritten" ON "records" USING btree ("account_id","name") WHERE body is not null;--> statement-breakpoint
CREATE INDEX "strays_to_delete" ON "strays" USING btree ("store","delete_at") WHERE delete_at is not null;--> statement-breakpoint
CREATE UNIQUE INDEX "volumes_by_name" ON "volumes" USING btree ("account_id","name") WHERE deleted_at is null;--> statement-breakpoint
CREATE INDEX "volumes_to_sample" ON "volumes" USING btree ("sampled_at") WHERE deleted_at is null;