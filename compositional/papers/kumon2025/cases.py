# OLD
from compositional.papers.kumon2025.evidence import OURS, THEIRS, gather  # noqa: F401
from compositional.papers.kumon2025.evidence import POOLED as TABLES  # noqa: F401
