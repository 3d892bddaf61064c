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
