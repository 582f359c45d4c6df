"""Tables to charts and HTML, for the chapters. It needs the `book` extra, and no torch."""

import warnings

# transformers asks for widgets that the book does without, because they load from a network.
warnings.filterwarnings("ignore", "IProgress not found")
