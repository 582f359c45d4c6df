from compositional.api.diagnosis import sample_findings  # OLD  # noqa: F401
