-- What is derived from the rows of `copies`. The database keeps it, so that no writer can forget to.

-- The state of the release with the best claim to a blob on a volume, or null if none pins it there.
CREATE FUNCTION pinning_state(volume uuid, blob uuid) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  found_state text;
  best text;
BEGIN
  -- From the blob outwards, as a volume may have thousands of endpoints. Most searches end at their first row.
  FOR found_state IN
    SELECT (
      SELECT r.state FROM releases r
      WHERE r.id = f.release_id
        AND (SELECT true FROM attachments a WHERE a.endpoint_id = r.endpoint_id AND a.volume_id = volume))
    FROM release_files f WHERE f.blob_id = blob AND f.pinned
  LOOP
    IF found_state = 'live' THEN
      RETURN found_state;
    ELSIF found_state = 'warming' OR (found_state = 'previous' AND best IS NULL) THEN
      best := found_state;
    END IF;
  END LOOP;
  RETURN best;
END $$;
--> statement-breakpoint
CREATE FUNCTION place_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  NEW.store_name := (SELECT store FROM volumes WHERE id = NEW.volume_id);
  NEW.pinned_by := CASE WHEN NEW.role = 'replica' THEN pinning_state(NEW.volume_id, NEW.blob_id) END;
  RETURN NEW;
END $$;
--> statement-breakpoint
CREATE TRIGGER place_new BEFORE INSERT ON copies FOR EACH ROW EXECUTE FUNCTION place_copy();
--> statement-breakpoint
CREATE TRIGGER place_changed BEFORE UPDATE OF role, blob_id, volume_id ON copies FOR EACH ROW
  WHEN ((OLD.role, OLD.blob_id, OLD.volume_id) <> (NEW.role, NEW.blob_id, NEW.volume_id))
  EXECUTE FUNCTION place_copy();
--> statement-breakpoint
-- Adds to a row that no other transaction holds, or else to a new one. It never waits, so it has no place in the
-- order of locks, and a total has as many rows as it has had writers at once.
CREATE FUNCTION add_to_total(volume uuid, its_role text, its_state text, its_pin text, more numeric)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE volume_totals SET bytes = bytes + more WHERE ctid = (
    SELECT ctid FROM volume_totals
    WHERE volume_id = volume AND role = its_role AND state = its_state AND pinned_by IS NOT DISTINCT FROM its_pin
    LIMIT 1 FOR UPDATE SKIP LOCKED);
  IF NOT FOUND THEN
    INSERT INTO volume_totals (volume_id, role, state, pinned_by, bytes) VALUES (volume, its_role, its_state, its_pin, more);
  END IF;
END $$;
--> statement-breakpoint
CREATE FUNCTION count_copies() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'UPDATE' THEN
    PERFORM add_to_total(volume_id, role, state, pinned_by, sum(size)) FROM (
      SELECT volume_id, role, state, pinned_by, size FROM changed
      UNION ALL SELECT volume_id, role, state, pinned_by, -size FROM former
    ) change GROUP BY volume_id, role, state, pinned_by HAVING sum(size) <> 0;
  ELSE
    PERFORM add_to_total(volume_id, role, state, pinned_by, sum(size) * CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END)
    FROM changed GROUP BY volume_id, role, state, pinned_by;
  END IF;
  RETURN NULL;
END $$;
--> statement-breakpoint
CREATE TRIGGER count_inserted AFTER INSERT ON copies REFERENCING NEW TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION count_copies();
--> statement-breakpoint
CREATE TRIGGER count_updated AFTER UPDATE ON copies REFERENCING OLD TABLE AS former NEW TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION count_copies();
--> statement-breakpoint
CREATE TRIGGER count_deleted AFTER DELETE ON copies REFERENCING OLD TABLE AS changed
  FOR EACH STATEMENT EXECUTE FUNCTION count_copies();
