version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # It does not see that wiring.Of uses these through a generic interface.
      - linters: [unused]
        text: '^(field part|(type|field) private|func \(\*Private\[T\]\)\.private) is unused'
formatters:
  enable: [gofmt]
