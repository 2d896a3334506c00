format: jb-book
root: book/intro
parts:
  - caption: Chapters
    numbered: 1
    chapters:
      - glob: notebooks/*
  - caption: Reference
    chapters:
      - file: book/rerun
      - file: book/command-line
      - file: book/scale
      - file: book/api
      - file: book/glossary
      - file: book/bibliography
