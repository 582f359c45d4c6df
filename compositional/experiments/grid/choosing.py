# OLD
# ruff: noqa
# mypy: ignore-errors
def words(options):
    return options


def seeds(asked, settings):
    return asked


def chosen(tasks, patterns, names, data, folder, settings, erasure="plain"):
    return dict(tasks=tasks, patterns=patterns, concept_names=names, data=data), folder
