format: jb-book
root: book/index
parts:
  - caption: Part I. Two hops in a pretrained model
    chapters:
      - file: book/01_error_taxonomy
      - file: book/02_lens
      - file: book/03_intervention
      - file: book/04_locating
      - file: book/05_creme
  - caption: Part II. A model trained from scratch
    chapters:
      - file: book/06_sget_generalization
      - file: book/07_leace
  - caption: Both papers
    chapters:
      - file: book/world
      - file: book/08_scorecard
      - file: book/appendix
      - file: book/threats
      - file: book/related
  - caption: Manual
    chapters:
      - file: book/manual/own
      - file: book/manual/pairs
      - file: book/manual/commands
      - file: book/manual/formats
      - file: book/manual/methods
      - file: book/manual/repair
      - file: book/manual/api
      - file: book/manual/hardware
      - file: book/manual/contributing
      - file: book/references
