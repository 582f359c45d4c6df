from compositional.core.hardware import free_bytes, ran_out  # noqa: F401  # OLD
