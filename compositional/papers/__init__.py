"""What only the book needs: published figures, claims, recorded runs, and their charts.

It is private to the book. The methods themselves are imported from `compositional`.
"""
