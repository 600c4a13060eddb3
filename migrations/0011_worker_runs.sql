CREATE TABLE "worker_runs" (
	"endpoint_id" uuid NOT NULL,
	"number" bigint NOT NULL,
	"worker" text COLLATE "C" NOT NULL,
	"release_id" text NOT NULL,
	"region" text,
	"since" timestamp with time zone NOT NULL,
	"seen_at" timestamp with time zone NOT NULL,
	"follows_until" timestamp with time zone,
	CONSTRAINT "worker_runs_pk" PRIMARY KEY("endpoint_id","number","worker")
);
--> statement-breakpoint
ALTER TABLE "worker_runs" ADD CONSTRAINT "worker_runs_endpoint_id_endpoints_id_fk" FOREIGN KEY ("endpoint_id") REFERENCES "public"."endpoints"("id") ON DELETE cascade ON UPDATE no action;--> statement-breakpoint
CREATE INDEX "worker_runs_by_worker" ON "worker_runs" USING btree ("endpoint_id","worker","number");--> statement-breakpoint
CREATE INDEX "worker_runs_following" ON "worker_runs" USING btree ("endpoint_id","follows_until") WHERE follows_until is not null;--> statement-breakpoint
CREATE INDEX "worker_runs_by_age" ON "worker_runs" USING btree ("seen_at");