-- What format 4 adds to format 3.

-- The JSON of an alert's evidence, compressed with zstd. `document` is then empty.
ALTER TABLE evidence ADD COLUMN compressed BLOB;

-- The faults of topic resolution and IGMP that can leave a subscriber with nothing.
CREATE TABLE deafness (
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    subject TEXT NOT NULL, -- "topic NAME", "source SESSION", "group ADDRESS", "all" or "incomplete"
    document TEXT NOT NULL,
    UNIQUE (subject, began)
) STRICT;
CREATE INDEX deafness_by_written ON deafness (written);
