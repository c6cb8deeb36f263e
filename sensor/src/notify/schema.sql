-- Format 1. `queue` is `history` for the alerts that fire, and for the resolved alerts that the
-- history has not stored yet. Any other `queue` is a JSON object that identifies a target.
-- `number` gives the order within a queue. `alert` is JSON as the API gives it.

CREATE TABLE entries (
    queue TEXT NOT NULL,
    number INTEGER NOT NULL,
    firing_sent INTEGER NOT NULL, -- 1 if the target has accepted the alert as firing
    is_incident INTEGER NOT NULL, -- 1 if the alert stands for its whole incident
    alert TEXT NOT NULL,
    PRIMARY KEY (queue, number)
) STRICT;

-- Empty. A row is added and deleted again, which leaves free pages in the file.
CREATE TABLE reserve (zeros BLOB NOT NULL) STRICT;
