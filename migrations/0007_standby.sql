CREATE TABLE "standby_objects" (
	"key" text COLLATE "C" PRIMARY KEY NOT NULL,
	"subject" text COLLATE "C" NOT NULL,
	"made_at" bigint NOT NULL,
	"account_id" uuid NOT NULL,
	"endpoint_id" uuid,
	"body" text,
	"pages" jsonb,
	"delete_at" timestamp with time zone,
	"created_at" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE TABLE "standby_versions" (
	"version_id" uuid PRIMARY KEY NOT NULL,
	"account_id" uuid NOT NULL,
	"subject" text COLLATE "C" NOT NULL,
	"is_stale" boolean DEFAULT true NOT NULL,
	"pages" jsonb,
	"draft" jsonb,
	"step" integer DEFAULT 0 NOT NULL,
	"rests_until" timestamp with time zone DEFAULT now() NOT NULL
);
--> statement-breakpoint
CREATE INDEX "standby_by_subject" ON "standby_objects" USING btree ("subject","made_at");--> statement-breakpoint
CREATE INDEX "standby_by_endpoint" ON "standby_objects" USING btree ("endpoint_id") WHERE endpoint_id is not null;--> statement-breakpoint
CREATE INDEX "standby_unwritten" ON "standby_objects" USING btree ("account_id") WHERE body is not null;--> statement-breakpoint
CREATE INDEX "standby_to_delete" ON "standby_objects" USING btree ("delete_at") WHERE delete_at is not null;--> statement-breakpoint
CREATE INDEX "standby_versions_behind" ON "standby_versions" USING btree ("account_id") WHERE is_stale or draft is not null;
--> statement-breakpoint
-- A version has a standby while a release references it.
CREATE FUNCTION list_served_version() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  served uuid := coalesce(NEW.version_id, OLD.version_id);
BEGIN
  PERFORM list_unrecorded(
    (SELECT account_id FROM versions v JOIN models m ON m.id = v.model_id WHERE v.id = served), 'standby', served, ARRAY[''], false, false);
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR DELETE ON release_versions FOR EACH ROW EXECUTE FUNCTION list_served_version();
--> statement-breakpoint
-- The standby names the ready copies of the files in releases.
CREATE FUNCTION list_served_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM release_files WHERE blob_id = OLD.blob_id) THEN
    PERFORM list_unrecorded((SELECT account_id FROM volumes WHERE id = OLD.volume_id), 'copy', OLD.blob_id, ARRAY[''], false, false);
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_served_updated AFTER UPDATE OF state, object ON copies FOR EACH ROW
  WHEN ((OLD.state = 'ready') <> (NEW.state = 'ready') OR OLD.object IS DISTINCT FROM NEW.object) EXECUTE FUNCTION list_served_copy();
--> statement-breakpoint
CREATE TRIGGER list_served_deleted AFTER DELETE ON copies FOR EACH ROW WHEN (OLD.state = 'ready') EXECUTE FUNCTION list_served_copy();
--> statement-breakpoint
-- Has the jobs give every key, endpoint and served version a new state.
CREATE FUNCTION renew_standby() RETURNS void LANGUAGE sql AS $$
  INSERT INTO unrecorded (account_id, kind, owner_id)
  SELECT account_id, 'standby', id FROM keys
  UNION ALL SELECT account_id, 'standby', id FROM endpoints
  UNION ALL SELECT m.account_id, 'standby', v.id FROM versions v JOIN models m ON m.id = v.model_id
    WHERE v.id IN (SELECT version_id FROM release_versions)
  UNION ALL SELECT account_id, 'standby', version_id FROM standby_versions;
  SELECT queue_recording(id) FROM accounts;
$$;
--> statement-breakpoint
SELECT renew_standby();
