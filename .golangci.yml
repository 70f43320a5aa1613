version: "2"

run:
  timeout: 10m
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - gocyclo
    - lll
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - wastedassign
  settings:
    gocognit:
      min-complexity: 20
    gocyclo:
      min-complexity: 15
    lll:
      line-length: 120
    gocritic:
      disabled-checks:
        - appendAssign # appending to a reused buffer is deliberate here
    staticcheck:
      checks: [all, "-QF*", -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022] # no matters of taste
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: atomic
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: identical-branches
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-naming
          arguments: [[], [], [{skip-package-name-checks: true}]]
        - name: waitgroup-by-value
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: _test\.go # A test is a list of steps and checks, and each check is a branch.
        linters: [gocognit, gocyclo]

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
