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