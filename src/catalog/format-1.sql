-- Format 1 of the catalog. docs/data-folder.md explains each table.

CREATE TABLE counters (name TEXT PRIMARY KEY, last INTEGER NOT NULL) STRICT;
INSERT INTO counters VALUES ('relation', 0);

CREATE TABLE schemas (name TEXT PRIMARY KEY) STRICT;
INSERT INTO schemas VALUES ('public');

CREATE TABLE users (name TEXT PRIMARY KEY, verifier TEXT, admin INTEGER NOT NULL) STRICT;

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
