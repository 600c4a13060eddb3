-- Brings the rows that format 1 stored into line with the tables of format 2.
--> statement-breakpoint
-- Triggers list in `unrecorded` what has changed of volumes, keys, endpoints and files, so that no writer can forget to.
-- This sees to it that a job will record an account's changes. It joins a job that is not yet due, which no runner can
-- then lease before this transaction ends, or else queues another. So it never waits.
CREATE FUNCTION queue_recording(account uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  global_store text := (SELECT value FROM settings WHERE name = 'global_store');
  moment timestamptz := clock_timestamp();
  batch_ends timestamptz := moment + interval '2 seconds';
BEGIN
  PERFORM FROM jobs
  WHERE account_id = account AND kind = 'record' AND coalesce(store, '') = global_store
    AND due_at > moment AND due_at <= batch_ends AND lease IS NULL AND waits_for IS NULL AND subject->>'accountId' IS NOT NULL
  LIMIT 1 FOR KEY SHARE SKIP LOCKED;
  IF NOT FOUND THEN
    INSERT INTO jobs (key, kind, subject, account_id, store, priority, due_at)
    VALUES ('record:' || gen_random_uuid(), 'record', jsonb_build_object('accountId', account), account, global_store, 1, batch_ends);
  END IF;
END $$;
--> statement-breakpoint
-- A change is dated later than every record before it, even if the clock has been set back.
CREATE FUNCTION list_unrecorded(account uuid, its_kind text, owner uuid, parts text[], removal boolean, is_change boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  microsecond bigint := 0;
BEGIN
  IF account IS NULL OR current_setting('warmstart.is_replay', true) = 'on' THEN
    RETURN;
  END IF;
  IF is_change THEN
    microsecond := greatest(
      (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, (SELECT left(max(name), 16)::bigint + 1 FROM records));
  END IF;
  INSERT INTO unrecorded (account_id, kind, owner_id, part, is_removal, changed_at)
  SELECT account, its_kind, owner, unnest(parts), removal, microsecond;
  PERFORM queue_recording(account);
END $$;
--> statement-breakpoint
-- Its first argument is the kind. Any others are columns whose changes need no record.
CREATE FUNCTION list_row() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  found_row jsonb := coalesce(to_jsonb(NEW), to_jsonb(OLD));
  is_part boolean := TG_TABLE_NAME IN ('releases', 'attachments');
  owner uuid := found_row->>(CASE WHEN is_part THEN 'endpoint_id' ELSE 'id' END);
BEGIN
  IF TG_OP <> 'UPDATE' OR to_jsonb(OLD) - TG_ARGV[1:] <> found_row - TG_ARGV[1:] THEN
    PERFORM list_unrecorded(
      coalesce((found_row->>'account_id')::uuid, (SELECT account_id FROM endpoints WHERE id = owner)),
      TG_ARGV[0], owner, ARRAY[CASE WHEN TG_TABLE_NAME = 'releases' THEN found_row->>'id' ELSE '' END], false, true);
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
-- Every database makes the default account's volume for itself. That of another account stands for the account.
CREATE FUNCTION is_built_in(volume volumes) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT volume.name = 'global' AND volume.account_id = (SELECT id FROM accounts WHERE name = 'default')
$$;
--> statement-breakpoint
CREATE TRIGGER list_inserted AFTER INSERT ON volumes FOR EACH ROW WHEN (NOT is_built_in(NEW)) EXECUTE FUNCTION list_row('volume');
--> statement-breakpoint
CREATE TRIGGER list_updated AFTER UPDATE ON volumes FOR EACH ROW EXECUTE FUNCTION list_row('volume', 'sampled_at');
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR UPDATE ON keys FOR EACH ROW EXECUTE FUNCTION list_row('key');
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR UPDATE OR DELETE ON endpoints FOR EACH ROW EXECUTE FUNCTION list_row('endpoint');
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR DELETE ON attachments FOR EACH ROW EXECUTE FUNCTION list_row('endpoint');
--> statement-breakpoint
CREATE TRIGGER list_changed AFTER INSERT OR UPDATE ON releases FOR EACH ROW EXECUTE FUNCTION list_row('endpoint', 'is_dropped');
--> statement-breakpoint
-- A file whose blob is merged into another has not changed, but its record must name the copy that stays.
CREATE FUNCTION list_files() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'UPDATE' THEN
    PERFORM list_unrecorded((SELECT account_id FROM volumes WHERE id = volume_id), 'file', volume_id, array_agg(path), false, is_change)
    FROM (
      SELECT volume_id, path, count(DISTINCT to_jsonb(f) - 'blob_id') > 1 AS is_change
      FROM (SELECT * FROM changed UNION SELECT * FROM former) f GROUP BY volume_id, path HAVING count(*) > 1
    ) differing GROUP BY volume_id, is_change;
  ELSE
    PERFORM list_unrecorded((SELECT account_id FROM volumes WHERE id = volume_id), 'file', volume_id, array_agg(path), TG_OP = 'DELETE', true)
    FROM changed GROUP BY volume_id;
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_inserted AFTER INSERT ON volume_files REFERENCING NEW TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION list_files();
--> statement-breakpoint
CREATE TRIGGER list_updated AFTER UPDATE ON volume_files REFERENCING OLD TABLE AS former NEW TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION list_files();
--> statement-breakpoint
CREATE TRIGGER list_deleted AFTER DELETE ON volume_files REFERENCING OLD TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION list_files();
--> statement-breakpoint
-- A file is recorded again when its copy has been summed, or another has taken its place.
CREATE FUNCTION list_files_of_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM list_unrecorded((SELECT account_id FROM volumes WHERE id = NEW.volume_id), 'file', NEW.volume_id, array_agg(path), false, false)
  FROM (SELECT volume_id, path FROM volume_files WHERE blob_id = NEW.blob_id OFFSET 0) f
  WHERE volume_id = NEW.volume_id HAVING count(*) > 0;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER list_files AFTER UPDATE OF state, role ON copies FOR EACH ROW
  WHEN (NEW.state = 'ready' AND NEW.role = 'home') EXECUTE FUNCTION list_files_of_copy();
--> statement-breakpoint
-- What was stored before it had records gets them from a job. A volume's files are listed by that job, a page at a time.
INSERT INTO unrecorded (account_id, kind, owner_id, part)
SELECT account_id, 'volume', id, '' FROM volumes
UNION ALL SELECT account_id, 'listing', id, '' FROM volumes WHERE deleted_at IS NULL
UNION ALL SELECT account_id, 'key', id, '' FROM keys
UNION ALL SELECT account_id, 'endpoint', endpoint_id, r.id FROM releases r JOIN endpoints e ON e.id = endpoint_id;
--> statement-breakpoint
SELECT queue_recording(id) FROM accounts;
