-- Format 1. Times are microseconds of Unix time: `began` and `ended` on the capture's clock,
-- `written` on the host's. `document` is JSON as the API gives it; the columns before it are there
-- to select by. `receivers` and `topics` are JSON arrays of text.

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    kind TEXT NOT NULL,
    source TEXT,
    receivers TEXT NOT NULL,
    topics TEXT NOT NULL,
    document TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_written ON events (written);

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    receivers TEXT NOT NULL,
    topics TEXT NOT NULL,
    document TEXT NOT NULL,
    UNIQUE (source, began)
) STRICT;
CREATE INDEX sessions_by_written ON sessions (written);

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    written INTEGER NOT NULL,
    began INTEGER NOT NULL,
    ended INTEGER, -- null while it fires
    labels TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT,
    receivers TEXT NOT NULL,
    topics TEXT NOT NULL,
    document TEXT NOT NULL,
    UNIQUE (labels, began)
) STRICT;
CREATE INDEX resolved_alerts_by_written ON alerts (written) WHERE ended IS NOT NULL;
CREATE INDEX firing_alerts ON alerts (id) WHERE ended IS NULL;

CREATE TABLE evidence (
    alert INTEGER PRIMARY KEY REFERENCES alerts ON DELETE CASCADE,
    written INTEGER NOT NULL,
    document TEXT NOT NULL
) STRICT;
CREATE INDEX evidence_by_written ON evidence (written);

CREATE TABLE topic_names (
    written INTEGER NOT NULL,
    source TEXT NOT NULL,
    topic_index INTEGER NOT NULL,
    name TEXT NOT NULL,
    UNIQUE (source, topic_index)
) STRICT;
CREATE INDEX topic_names_by_written ON topic_names (written);
