CREATE TABLE "cold_releases" (
	"release_id" text PRIMARY KEY NOT NULL,
	"is_held" boolean DEFAULT false NOT NULL
);
--> statement-breakpoint
CREATE TABLE "deliveries" (
	"webhook_id" uuid NOT NULL,
	"account_id" uuid NOT NULL,
	"position" bigint NOT NULL,
	"due_at" timestamp with time zone DEFAULT clock_timestamp(),
	"attempts" integer DEFAULT 0 NOT NULL,
	"problem" text,
	"tried_at" timestamp with time zone,
	CONSTRAINT "deliveries_pk" PRIMARY KEY("webhook_id","position")
);
--> statement-breakpoint
CREATE TABLE "events" (
	"account_id" uuid NOT NULL,
	"position" bigint NOT NULL,
	"type" text NOT NULL,
	"data" jsonb NOT NULL,
	"at" timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
	CONSTRAINT "events_pk" PRIMARY KEY("account_id","position")
);
--> statement-breakpoint
CREATE TABLE "webhooks" (
	"id" uuid PRIMARY KEY DEFAULT gen_random_uuid() NOT NULL,
	"account_id" uuid NOT NULL,
	"origin" text NOT NULL,
	"events" jsonb NOT NULL,
	"sealed_secret" text,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
ALTER TABLE "cold_releases" ADD CONSTRAINT "cold_releases_release_id_releases_id_fk" FOREIGN KEY ("release_id") REFERENCES "public"."releases"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "deliveries" ADD CONSTRAINT "deliveries_webhook_id_webhooks_id_fk" FOREIGN KEY ("webhook_id") REFERENCES "public"."webhooks"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "deliveries" ADD CONSTRAINT "deliveries_event_fk" FOREIGN KEY ("account_id","position") REFERENCES "public"."events"("account_id","position") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "events" ADD CONSTRAINT "events_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
ALTER TABLE "webhooks" ADD CONSTRAINT "webhooks_account_id_accounts_id_fk" FOREIGN KEY ("account_id") REFERENCES "public"."accounts"("id") ON DELETE no action ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "deliveries_by_event" ON "deliveries" USING btree ("account_id","position");--> statement-breakpoint
CREATE INDEX "deliveries_in_order" ON "deliveries" USING btree ("webhook_id","due_at","position");--> statement-breakpoint
CREATE INDEX "events_by_age" ON "events" USING btree ("at");--> statement-breakpoint
CREATE INDEX "webhooks_by_account" ON "webhooks" USING btree ("account_id");
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR UPDATE ON webhooks FOR EACH ROW EXECUTE FUNCTION list_row('webhook');
--> statement-breakpoint
INSERT INTO cold_releases (release_id) SELECT id FROM releases WHERE state = 'warming';
