CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    full_name TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('operator', 'reviewer', 'admin')),
    password_hash TEXT NOT NULL,
    active INTEGER NOT NULL DEFAULT 1
) WITHOUT ROWID;

-- AUTOINCREMENT keeps an erased record's number, which the audit trail holds, from being reused.
CREATE TABLE patients (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    identifier TEXT NOT NULL,
    family_name TEXT NOT NULL,
    given_name TEXT NOT NULL,
    birth_date TEXT,
    sex TEXT,
    language TEXT NOT NULL,
    identifier_key TEXT NOT NULL UNIQUE,
    loose_identifier TEXT NOT NULL,
    name_key TEXT NOT NULL,
    searched TEXT NOT NULL
);
CREATE INDEX patients_by_loose_identifier ON patients (loose_identifier);
CREATE INDEX patients_by_name ON patients (name_key);
CREATE INDEX patients_by_birth ON patients (birth_date);

CREATE TABLE visits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    patient_id INTEGER NOT NULL REFERENCES patients ON DELETE CASCADE,
    state TEXT NOT NULL CHECK (state IN ('open', 'finished', 'cancelled')),
    opened_at TEXT NOT NULL,
    day TEXT NOT NULL,
    operator TEXT NOT NULL,
    research_consent INTEGER NOT NULL,
    decision TEXT NOT NULL CHECK (decision IN ('refer', 'no_referral', 'ungradable')),
    complete INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    corrected_after_sending INTEGER NOT NULL DEFAULT 0,
    review_id INTEGER
);
CREATE UNIQUE INDEX one_open_visit ON visits (state) WHERE state = 'open';
CREATE INDEX visits_by_day ON visits (day);
CREATE INDEX visits_by_patient ON visits (patient_id);
CREATE INDEX visits_to_review ON visits (decision = 'no_referral', id)
    WHERE state = 'finished' AND review_id IS NULL;

-- A review that a correction has withdrawn stays, but is no longer its visit's `review_id`.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    visit_id INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE,
    reviewer TEXT NOT NULL,
    at TEXT NOT NULL,
    decision TEXT NOT NULL CHECK (decision IN ('refer', 'no_referral')),
    note TEXT NOT NULL,
    findings TEXT NOT NULL
);
CREATE INDEX reviews_by_visit ON reviews (visit_id);

-- A capture with no visit is in the inbox.
CREATE TABLE captures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL,
    visit_id INTEGER REFERENCES visits ON DELETE CASCADE,
    eye TEXT CHECK (eye IN ('right', 'left')),
    camera TEXT NOT NULL,
    file_name TEXT NOT NULL,
    taken_at TEXT NOT NULL,
    day TEXT NOT NULL,
    first_reason TEXT,
    result TEXT NOT NULL,
    CHECK ((visit_id IS NULL) = (eye IS NULL))
);
CREATE INDEX captures_by_visit ON captures (visit_id);
CREATE INDEX captures_by_day ON captures (day, camera, first_reason);
CREATE INDEX captures_by_camera ON captures (camera);

CREATE TABLE files (
    capture_id INTEGER NOT NULL REFERENCES captures ON DELETE CASCADE,
    role TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (capture_id, role)
) WITHOUT ROWID;
CREATE INDEX files_by_hash ON files (sha256);

-- Files that may be on disk with no capture: about to be written, or about to be deleted.
CREATE TABLE loose_files (sha256 TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER file_let_go AFTER DELETE ON files
BEGIN
    INSERT OR IGNORE INTO loose_files VALUES (old.sha256);
END;

CREATE TABLE destinations (id INTEGER PRIMARY KEY AUTOINCREMENT, definition TEXT NOT NULL);

CREATE TABLE outbox (
    destination_id INTEGER NOT NULL REFERENCES destinations ON DELETE CASCADE,
    visit_id INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE,
    revision INTEGER NOT NULL,
    sent_at TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    PRIMARY KEY (visit_id, destination_id)
) WITHOUT ROWID;
CREATE INDEX outbox_waiting ON outbox (destination_id, attempts, visit_id) WHERE sent_at IS NULL;

CREATE TABLE delivered (
    destination_id INTEGER NOT NULL REFERENCES destinations ON DELETE CASCADE,
    visit_id INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE,
    instance_uid TEXT NOT NULL,
    PRIMARY KEY (visit_id, destination_id, instance_uid)
) WITHOUT ROWID;

-- It names records by number only, so that erasing a patient need not touch it.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    visit_id INTEGER,
    detail TEXT NOT NULL
);
CREATE INDEX audit_by_visit ON audit (visit_id) WHERE visit_id IS NOT NULL;
CREATE TRIGGER audit_is_not_changed BEFORE UPDATE ON audit
BEGIN
    SELECT RAISE(ABORT, 'the audit trail is append-only');
END;
CREATE TRIGGER audit_is_not_cut BEFORE DELETE ON audit
BEGIN
    SELECT RAISE(ABORT, 'the audit trail is append-only');
END;
