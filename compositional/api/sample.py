"""Which of a user's rows a result rests on, in words."""

from compositional.core.files import Record
from compositional.core.formatting import counted


def sample_findings(about: Record, asked: int) -> list[str]:
    """What was passed over and what was drawn. It is empty where every row was asked."""
    found = []
    if reasons := about["passed_over"]:
        total = about["rows_read"] + sum(reasons.values())
        listed = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.items())
        found.append(
            f"Of {counted(total, 'row')}, {about['rows_read']:,} read and"
            f" {sum(reasons.values()):,} passed over: {listed}."
        )
    if asked < about["drawn_from"]:
        found.append(
            f"This is a random {asked:,} of {about['drawn_from']:,} chains, drawn with seed"
            f" {about['seed']}."
        )
    return found
