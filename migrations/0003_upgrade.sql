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
--> statement-breakpoint
-- HTTP's dates have whole seconds. Rounding up keeps a switch later than every download that came before it.
CREATE FUNCTION next_second() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT date_trunc('second', clock_timestamp()) + interval '1 second'
$$;
--> statement-breakpoint
-- A version's files under the names that core/models/as-files.ts gives them: a pack is its tar, unless a file has that name,
-- and an empty folder ends in a slash.
CREATE FUNCTION plain_files(model uuid, version_hash text) RETURNS TABLE (path text, blob_id uuid) LANGUAGE sql STABLE AS $$
  SELECT DISTINCT ON (1) CASE WHEN kind = 'folder' THEN f.path || '/' WHEN kind <> 'pack' THEN f.path
    WHEN f.path = '.' THEN 'pack.tar' ELSE f.path || '.tar' END, f.blob_id
  FROM version_files f
  WHERE version_id = (SELECT id FROM versions WHERE model_id = model AND hash = version_hash)
  ORDER BY 1, kind
$$;
--> statement-breakpoint
-- The version that each tag means to the workers of a release. `main` is a model's first mount, unless a mount follows `main`.
CREATE FUNCTION mounted_tags(endpoint uuid, mounts jsonb) RETURNS TABLE (model_id uuid, tag text, version text) LANGUAGE sql STABLE AS $$
  SELECT DISTINCT ON (1, 2) m.id, named.tag, mount->>'version'
  FROM jsonb_array_elements(mounts) WITH ORDINALITY listed (mount, place)
  JOIN models m ON m.account_id = (SELECT account_id FROM endpoints WHERE id = endpoint) AND m.name = mount->>'model'
  CROSS JOIN LATERAL (VALUES (mount->>'tag', 1), ('main', 2)) named (tag, rank)
  WHERE named.tag IS NOT NULL
  ORDER BY 1, 2, rank, place
$$;
--> statement-breakpoint
-- Has a tag's folder show a version, and gives the files that this changes the time of now.
CREATE FUNCTION switch_folder(model uuid, its_tag text, endpoint uuid, shown text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  folder tag_folders;
  moment timestamptz := next_second();
BEGIN
  SELECT * INTO folder FROM tag_folders
  WHERE model_id = model AND tag = its_tag AND coalesce(endpoint_id, model_id) = coalesce(endpoint, model);
  IF NOT FOUND THEN
    INSERT INTO tag_folders (model_id, tag, endpoint_id, version, since, switched_at)
    VALUES (model, its_tag, endpoint, shown, moment, moment);
  ELSIF folder.version IS DISTINCT FROM shown THEN
    WITH changed AS (
      SELECT path, later.blob_id FROM plain_files(model, folder.version) earlier
      FULL JOIN plain_files(model, shown) later USING (path) WHERE earlier.blob_id IS DISTINCT FROM later.blob_id
    ), gone AS (
      DELETE FROM tag_file_times WHERE folder_id = folder.id AND path IN (SELECT path FROM changed WHERE blob_id IS NULL)
    )
    INSERT INTO tag_file_times (folder_id, path, modified_at) SELECT folder.id, path, moment FROM changed WHERE blob_id IS NOT NULL
    ON CONFLICT (folder_id, path) DO UPDATE SET modified_at = moment;
    UPDATE tag_folders SET version = shown, switched_at = moment WHERE id = folder.id;
  END IF;
END $$;
--> statement-breakpoint
CREATE FUNCTION switch_tag_folder() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  moved tags := coalesce(NEW, OLD);
  shown text := (SELECT hash FROM tags t JOIN versions v ON v.id = t.version_id WHERE t.model_id = moved.model_id AND name = moved.name);
BEGIN
  IF shown IS NULL THEN
    DELETE FROM tag_folders WHERE model_id = moved.model_id AND tag = moved.name AND coalesce(endpoint_id, model_id) = moved.model_id;
  ELSE
    PERFORM switch_folder(moved.model_id, moved.name, NULL, shown);
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE FUNCTION switch_endpoint_folders() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM switch_folder(model_id, tag, NEW.endpoint_id, mounted.version)
  FROM mounted_tags(NEW.endpoint_id, (SELECT models FROM releases WHERE endpoint_id = NEW.endpoint_id AND state = 'live')) mounted
  FULL JOIN (SELECT model_id, tag COLLATE "default" FROM tag_folders WHERE endpoint_id = NEW.endpoint_id) known USING (model_id, tag);
  RETURN NULL;
END $$;
--> statement-breakpoint
-- Both wait for the commit, which is when readers see the switch. A transaction may have begun long before.
CREATE CONSTRAINT TRIGGER switch_folder AFTER INSERT OR UPDATE OF version_id OR DELETE ON tags
  INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION switch_tag_folder();
--> statement-breakpoint
CREATE CONSTRAINT TRIGGER switch_folders AFTER INSERT OR UPDATE OF state, models ON releases
  INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.state = 'live') EXECUTE FUNCTION switch_endpoint_folders();
--> statement-breakpoint
-- Format 1 kept no times of switches. With the time of the upgrade, the next sync replaces whatever a rollback left behind.
SELECT switch_folder(t.model_id, t.name, NULL, v.hash) FROM tags t JOIN versions v ON v.id = t.version_id;
--> statement-breakpoint
SELECT switch_folder(model_id, tag, endpoint_id, version) FROM releases, mounted_tags(endpoint_id, models) WHERE state = 'live';
--> statement-breakpoint
-- One row, with the id EARLY_PUBLISHES, stands for the publishes of each version so far.
INSERT INTO version_publishes (version_id, id, at, labels)
SELECT id, '00000000-0000-0000-0000-000000000000', created_at, labels FROM versions;
