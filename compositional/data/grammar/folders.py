"""The names in Kumon and Yanaka's data release, which this package reads and writes."""

FOLDERS = {"pp-iobj": "dobjpp2iobjpp", "pp-subj": "objpp2subjpp"}  # By pattern.
TARGETS = {"mt": "ja", "sp": "lf"}  # By task: the ending of its target files.
TAG = "<en2jp>"  # Ends each English line in a file. The model does not see it.


def concepts(pattern: str) -> list[str]:
    """The paper's eight concepts for a pattern."""
    scopes = ("", f"_{pattern.removeprefix('pp-')}mod", "_dobjmod", "_mod")
    return [kind + scope for kind in ("constituency", "dependency") for scope in scopes]
