version: v2
modules:
  - path: .
    excludes: [codec]
lint:
  use: [STANDARD, COMMENTS]
breaking:
  use: [FILE]
