version: "2"

run:
  build-tags: [interop, campaign]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [staticcheck] # it knows only the tags of encoding/json
        text: unknown `embed` tag option
