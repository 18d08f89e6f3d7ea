version: "2"

run:
  timeout: 15m
  build-tags: [bench]

linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - durationcheck
    - errorlint
    - gochecknoinits
    - gocritic
    - gocyclo
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usetesting
  settings:
    gocyclo:
      min-complexity: 25
    lll:
      line-length: 140
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/aloft-run/aloft]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
