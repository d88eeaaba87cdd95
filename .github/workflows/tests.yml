name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"
  WANDB_MODE: offline

jobs:
  tests:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-24.04
          # These runners have no OpenGL to count on, and Windows has no loopback interface named lo for Gloo.
          - os: windows-latest
            leave-out: -k "not real_viewer and not two_processes"
          - os: macos-latest
            leave-out: -k "not real_viewer"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Run the demo from a folder of wheels
        run: |
          pip wheel -c constraints-dev.txt --wheel-dir "$RUNNER_TEMP/wheels" .
          pip install --no-index --find-links "$RUNNER_TEMP/wheels" piddpm
          piddpm demo -o "$RUNNER_TEMP/demo"
          piddpm doctor

      - name: Install a screen for napari
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb xauth libgl1 libegl1 libgl1-mesa-dri libxkbcommon-x11-0 \
            libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0

      - run: pip install --no-cache-dir -c constraints-dev.txt -e '.[dev]'

      - name: Lint, check types, resolve the other systems' wheels, and try the lowest versions
        if: runner.os == 'Linux'
        run: |
          ruff check .
          ruff format --check .
          mypy
          .ci/wheels
          .ci/lowest

      - run: pytest ${{ matrix.leave-out }}
