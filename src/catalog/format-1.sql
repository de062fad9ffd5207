-- Format 1 of the catalog. docs/data-folder.md explains each table.

CREATE TABLE counters (name TEXT PRIMARY KEY, last INTEGER NOT NULL) STRICT;
INSERT INTO counters VALUES ('relation', 0);

CREATE TABLE schemas (name TEXT PRIMARY KEY, owner TEXT) STRICT;
INSERT INTO schemas VALUES ('public', NULL);

CREATE TABLE users (
    name TEXT PRIMARY KEY,
    id INTEGER NOT NULL,
    verifier TEXT,
    admin INTEGER NOT NULL,
    login INTEGER NOT NULL,
    member_of TEXT NOT NULL
) STRICT;

CREATE TABLE grants (object TEXT PRIMARY KEY, grants TEXT NOT NULL) STRICT;
INSERT INTO grants VALUES ('{"schema":"public"}', '[{"role":"public","privilege":"usage"}]');

CREATE TABLE mappings (
    server TEXT NOT NULL,
    role TEXT NOT NULL,
    user TEXT NOT NULL,
    password TEXT NOT NULL,
    PRIMARY KEY (server, role)
) STRICT;

CREATE TABLE servers (name TEXT PRIMARY KEY, wrapper TEXT NOT NULL, url TEXT NOT NULL, options TEXT NOT NULL) STRICT;

CREATE TABLE relations (
    id INTEGER PRIMARY KEY,
    schema TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    query TEXT NOT NULL,
    search_path TEXT NOT NULL,
    columns TEXT NOT NULL,
    reads TEXT NOT NULL,
    kind TEXT NOT NULL
) STRICT;

CREATE TABLE versions (
    table_id INTEGER NOT NULL,
    batch_id INTEGER NOT NULL,
    row_count INTEGER NOT NULL,
    segments TEXT NOT NULL,
    facts TEXT NOT NULL,
    PRIMARY KEY (table_id, batch_id)
) STRICT;

CREATE TABLE segments (name TEXT PRIMARY KEY, table_id INTEGER NOT NULL, checksum INTEGER NOT NULL) STRICT;
CREATE INDEX segments_by_table ON segments (table_id);

CREATE TABLE deletions (
    segment TEXT NOT NULL REFERENCES segments ON DELETE CASCADE,
    batch_id INTEGER NOT NULL,
    bitmap BLOB NOT NULL,
    checksum INTEGER NOT NULL
) STRICT;
CREATE INDEX deletions_by_segment ON deletions (segment, batch_id);

CREATE TABLE loads (
    sno INTEGER PRIMARY KEY AUTOINCREMENT,
    table_id INTEGER NOT NULL,
    batch_id INTEGER NOT NULL,
    schema TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    load_type TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    previous_at INTEGER,
    inserted INTEGER NOT NULL DEFAULT 0,
    updated INTEGER NOT NULL DEFAULT 0,
    deleted INTEGER NOT NULL DEFAULT 0,
    duration_ms INTEGER,
    error TEXT,
    UNIQUE (table_id, batch_id)
) STRICT;
