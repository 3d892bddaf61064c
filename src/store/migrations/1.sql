-- Times are milliseconds since the Unix epoch.

CREATE TABLE headroomd_format (version BIGINT NOT NULL);
INSERT INTO headroomd_format VALUES (0);

CREATE TABLE documents (
    cluster TEXT NOT NULL,
    kind TEXT NOT NULL,
    saved BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (cluster, kind)
);

CREATE TABLE decisions (
    cluster TEXT NOT NULL,
    id BIGINT NOT NULL,
    time BIGINT NOT NULL,
    explanation TEXT NOT NULL,
    PRIMARY KEY (cluster, id)
);

-- One row for each write, stored before the call. The outcome stays 'intended' if the process dies first.
-- A replica stores a decision's writes as 'planned', and makes each 'intended' just before its call.
CREATE TABLE journal (
    cluster TEXT NOT NULL,
    decision BIGINT NOT NULL,
    position BIGINT NOT NULL,
    time BIGINT NOT NULL,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT,
    PRIMARY KEY (cluster, decision, position)
);

CREATE TABLE demand (
    cluster TEXT NOT NULL,
    task TEXT NOT NULL,
    submitted BIGINT NOT NULL,
    started BIGINT,
    ended BIGINT,
    cpu DOUBLE PRECISION NOT NULL,
    memory_mib DOUBLE PRECISION NOT NULL,
    gpu DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    task_group TEXT NOT NULL,
    PRIMARY KEY (cluster, task)
);
CREATE INDEX demand_by_end ON demand (cluster, ended);

-- Who asked for what. An obeyed command is stored in the transaction that stores its effect.
CREATE TABLE commands (
    cluster TEXT NOT NULL,
    number BIGINT NOT NULL,
    time BIGINT NOT NULL,
    id TEXT,
    asked_by TEXT NOT NULL,
    command TEXT NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (cluster, number)
);

-- The rest is for replicas, and its times are by the database's clock.

-- The id is one process's. The clusters are a JSON array of those that it offers to run.
CREATE TABLE replicas (
    name TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    expires BIGINT NOT NULL,
    clusters TEXT NOT NULL
);

-- A lease is free unless its holder is in the table of replicas.
CREATE TABLE leases (
    cluster TEXT PRIMARY KEY,
    epoch BIGINT NOT NULL,
    holder TEXT
);

-- Events, commands and questions on their way to a cluster's holder.
CREATE TABLE letters (
    id TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    sent BIGINT NOT NULL,
    body TEXT NOT NULL
);

CREATE TABLE answers (
    letter TEXT PRIMARY KEY,
    sent BIGINT NOT NULL,
    body TEXT NOT NULL
);
