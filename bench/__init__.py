import eyedge  # noqa: F401 - it turns the peers' telemetry off, so it must come before them
