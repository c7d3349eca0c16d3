"""The store's format. docs/app-server.md describes it; any change here needs a new VERSION."""

APPLICATION_ID = 0x53454E50  # "SENP"
VERSION = 1

TABLES = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};

CREATE TABLE installation (id TEXT NOT NULL);
INSERT INTO installation VALUES ('{{identity}}');

CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, since it is also the thread's lock
    id TEXT UNIQUE,                         -- null once deleted, until its rows are gone
    listed INTEGER NOT NULL,                -- it has a turn
    archived INTEGER NOT NULL,
    created INTEGER NOT NULL,               -- microseconds
    updated INTEGER NOT NULL,
    cwd TEXT NOT NULL,
    title TEXT NOT NULL,                    -- name and preview, case-folded
    facts BLOB NOT NULL                     -- JSON: what a list shows
);
CREATE INDEX by_created ON threads (archived, created) WHERE listed;
CREATE INDEX by_updated ON threads (archived, updated) WHERE listed;
CREATE INDEX in_folder_by_created ON threads (cwd, archived, created) WHERE listed;
CREATE INDEX in_folder_by_updated ON threads (cwd, archived, updated) WHERE listed;
CREATE INDEX unlisted ON threads (key) WHERE NOT listed;

CREATE TABLE state (
    thread INTEGER NOT NULL,
    name TEXT NOT NULL,                     -- settings, usage, goal, queue or engine
    value BLOB NOT NULL,                    -- JSON
    UNIQUE (thread, name)
);

CREATE TABLE turns (
    thread INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    error BLOB,
    started INTEGER NOT NULL,               -- milliseconds
    completed INTEGER,
    PRIMARY KEY (thread, seq)
) WITHOUT ROWID;

CREATE TABLE items (
    thread INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    started INTEGER NOT NULL,
    completed INTEGER,                      -- null while `fragments` holds its streamed text
    body BLOB NOT NULL,                     -- JSON, exactly as it goes on the wire
    UNIQUE (thread, turn, seq)
);

CREATE TABLE fragments (
    thread INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    field TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX fragments_of_item ON fragments (thread, turn, seq);

CREATE TABLE context (                      -- the model's input, in rowid order
    thread INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    restart INTEGER NOT NULL,               -- a compaction: earlier rows no longer count
    entries BLOB NOT NULL                   -- JSON array
);
CREATE INDEX context_of_thread ON context (thread);

CREATE TABLE messages (                     -- what search reads
    key INTEGER PRIMARY KEY,
    thread INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    indexed INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL,                  -- characters
    folded TEXT NOT NULL,
    UNIQUE (thread, turn, seq)
);
CREATE INDEX unindexed ON messages (key) WHERE NOT indexed;
CREATE VIRTUAL TABLE trigrams USING fts5(
    folded, content='', columnsize=0, detail=none, tokenize='trigram case_sensitive 1'
);
CREATE TRIGGER index_message AFTER UPDATE OF indexed ON messages BEGIN
    INSERT INTO trigrams (rowid, folded) VALUES (new.key, new.folded);
END;
CREATE TRIGGER unindex_message AFTER DELETE ON messages WHEN old.indexed BEGIN
    INSERT INTO trigrams (trigrams, rowid, folded) VALUES ('delete', old.key, old.folded);
END;
COMMIT;
"""

# The tables that hold a thread's history, with the columns that a fork copies.
HISTORY = {
    "turns": "seq, id, status, error, started, completed",
    "items": "turn, seq, id, type, started, completed, body",
    "fragments": "turn, seq, field, text",
    "context": "turn, restart, entries",
    "messages": "turn, seq, size, folded",
}
