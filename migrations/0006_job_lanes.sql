DROP INDEX "jobs_in_order";--> statement-breakpoint
CREATE INDEX "jobs_in_order" ON "jobs" USING btree ("account_id","task",coalesce(store, ''),"priority","due_at") WHERE waits_for is null;