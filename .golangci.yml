version: "2"
run:
  build-tags: [clients, loaders, public, superset, ops, cluster, versions, soak]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, gocritic, misspell, nilnesserr, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
