# OLD
TOLERANCES = stopping = at_once = None
