-- What format 2 adds to format 1.

CREATE TABLE stalls (
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL, -- the largest integer while it is ongoing
    source TEXT NOT NULL,
    topic_index INTEGER NOT NULL, -- -1 for the whole source
    cause TEXT NOT NULL, -- with the receiver and the sequence number of a loss
    document TEXT NOT NULL,
    UNIQUE (source, began, topic_index, cause)
) STRICT;
CREATE INDEX stalls_by_written ON stalls (written);
CREATE INDEX stalls_by_end ON stalls (source, ended, began, topic_index);

-- The first message of a topic that one run of the sensor saw on a session.
CREATE TABLE topic_starts (
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    source TEXT NOT NULL,
    topic_index INTEGER NOT NULL,
    UNIQUE (source, topic_index, began)
) STRICT;
CREATE INDEX topic_starts_by_written ON topic_starts (written);

CREATE TABLE coverage (
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    view TEXT NOT NULL,
    UNIQUE (view, began)
) STRICT;
CREATE INDEX coverage_by_written ON coverage (written);
CREATE INDEX coverage_by_end ON coverage (ended, began);

-- What was counted from `began` to `ended`. `counts` is a `StoredMinutes` as JSON, compressed
-- with zstd. It is empty if a later run has counted that time again.
CREATE TABLE minutes (
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    earliest INTEGER NOT NULL, -- the start of the first minute that it has counts of
    run INTEGER NOT NULL,
    counts BLOB NOT NULL
) STRICT;
CREATE INDEX minutes_by_written ON minutes (written);
CREATE INDEX minutes_by_end ON minutes (ended, earliest, began, run);

-- The sessions and hosts that `minutes` refers to by id, with their names from the inventory.
CREATE TABLE parties (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written INTEGER NOT NULL,
    address TEXT NOT NULL,
    names TEXT NOT NULL,
    UNIQUE (address, names)
) STRICT;
CREATE INDEX parties_by_written ON parties (written);

-- One row: the latest time of which a record has been deleted.
CREATE TABLE deleted (stalls INTEGER NOT NULL, minutes INTEGER NOT NULL) STRICT;
INSERT INTO deleted VALUES (0, 0);
CREATE TRIGGER stall_deleted AFTER DELETE ON stalls BEGIN
    UPDATE deleted SET stalls = max(stalls, iif(old.ended < 0x7fffffffffffffff, old.ended, old.began));
END;
CREATE TRIGGER coverage_deleted AFTER DELETE ON coverage BEGIN
    UPDATE deleted SET stalls = max(stalls, old.ended);
END;
CREATE TRIGGER minute_deleted AFTER DELETE ON minutes BEGIN
    UPDATE deleted SET minutes = max(minutes, old.ended);
END;
