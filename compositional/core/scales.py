from compositional.core.arguments import scale_name  # noqa: F401  # OLD
