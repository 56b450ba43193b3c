"""Results on their way out: the report, DICOM, FHIR, CSV and the outbox."""
