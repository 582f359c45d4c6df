"""The constructions of each generalization set, told apart by the words of the main clause.

This needs no parser, so it covers every sentence of the authors' data too.
"""

DOUBLE_OBJECT = "double object"  # Emma gave the girl in the room a hat.
TO_LAST = "to with PP last"  # Emma gave a hat to the girl in the room.
TO_THEN_BY = "to then by"  # A hat was given to the girl in the room by Emma.
OF_PP_IOBJ = (DOUBLE_OBJECT, TO_LAST, TO_THEN_BY)
UNDIVIDED = "all"  # Of a pattern whose constructions we do not know.


def construction(source: str, pattern: str) -> str:
    """The construction of a sentence from this pattern's generalization set.

    >>> construction("A hat was given to the girl in the room by Emma .", "pp-iobj")
    'to then by'
    >>> construction("The girl in the room said that a cup was broken .", "pp-subj")
    'active'
    """
    main_clause, _, _ = source.lower().partition(" that ")
    words = main_clause.split()
    if pattern == "pp-subj":
        return "passive" if "was" in words else "active"
    if pattern != "pp-iobj":
        return UNDIVIDED
    if "to" not in words:
        return DOUBLE_OBJECT
    return TO_THEN_BY if "by" in words else TO_LAST
