CREATE TABLE "endpoint_usage" (
	"volume_id" uuid NOT NULL,
	"day" date NOT NULL,
	"endpoint" text NOT NULL,
	"reads" bigint DEFAULT 0 NOT NULL,
	"planned_bytes" bigint DEFAULT 0 NOT NULL,
	CONSTRAINT "endpoint_usage_pk" PRIMARY KEY("volume_id","day","endpoint")
);
--> statement-breakpoint
ALTER TABLE "models" ADD COLUMN "former_names" jsonb DEFAULT '[]'::jsonb NOT NULL;--> statement-breakpoint
ALTER TABLE "endpoint_usage" ADD CONSTRAINT "endpoint_usage_volume_id_volumes_id_fk" FOREIGN KEY ("volume_id") REFERENCES "public"."volumes"("id") ON DELETE no action ON UPDATE no action;