-- The scans themselves stay on the OCT device. `chart` is a PNG file.
CREATE TABLE oct_results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    visit_id INTEGER NOT NULL REFERENCES visits ON DELETE CASCADE,
    result TEXT NOT NULL,
    chart BLOB NOT NULL
);
CREATE INDEX oct_results_by_visit ON oct_results (visit_id);
