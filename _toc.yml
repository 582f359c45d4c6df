format: jb-book
root: book/index
parts:
  - caption: A model trained from scratch
    chapters:
      - file: book/06_sget_generalization
      - file: book/07_leace
  - caption: Manual
    chapters:
      - file: book/manual/commands
      - file: book/manual/formats
      - file: book/manual/api
      - file: book/manual/language
      - file: book/manual/methods
      - file: book/manual/performance
      - file: book/manual/contributing
