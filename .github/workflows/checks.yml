name: Checks

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  FROSTFIRE_TORCH_INDEX: ${{ vars.FROSTFIRE_TORCH_INDEX }}

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Every check, as root so that it can install Qt's libraries
        run: |
          git config --global safe.directory '*'
          sudo --preserve-env env "PATH=$PATH" .ci/run

  windows:
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python installers/bootstrap.py test --numprocesses 2 --dist loadfile

  installers:
    if: github.ref_type == 'tag'
    needs: [linux, windows]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo --preserve-env env "PATH=$PATH" python3 installers/build.py
      - uses: actions/upload-artifact@v4
        with:
          name: installers
          path: dist/
