ALTER TABLE "endpoints" ADD COLUMN "canary" double precision DEFAULT 0 NOT NULL;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "cause" jsonb;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "switched_by" jsonb;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "canary_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "live_at" timestamp with time zone;--> statement-breakpoint
ALTER TABLE "releases" ADD COLUMN "ended_canary" text;