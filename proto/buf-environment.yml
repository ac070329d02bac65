# What scripts/lint checks the API with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - buf=1.66.0
