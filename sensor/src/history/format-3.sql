-- What format 3 adds to format 2.

-- The map of the plant. `document` is a `MapRecord` as JSON, and `name` is its key.
CREATE TABLE map (
    written INTEGER NOT NULL,
    name TEXT NOT NULL UNIQUE,
    document TEXT NOT NULL
) STRICT;
CREATE INDEX map_by_written ON map (written);
