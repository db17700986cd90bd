name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt

      - name: Lint
        if: runner.os == 'Linux'
        run: scripts/lint
      - name: Run all tests
        if: runner.os != 'Windows'
        run: scripts/test

      - name: Install for Windows
        if: runner.os == 'Windows'
        run: python -m pip install -c constraints.txt -r tests/windows-requirements.txt -e ".[serve,langchain]"
      - name: Run the tests that are kept for Windows
        if: runner.os == 'Windows'
        run: python -m pytest "@tests/windows.txt"
