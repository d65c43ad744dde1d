name: Tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  host:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y libegl1 libxkbcommon0 libdbus-1-3
      - run: .ci/run
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

  application:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        slicer: ["5.10.0", "5.12.3"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Slicer
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qtbase5-dev
          mkdir "$RUNNER_TEMP/slicer"
          curl -fsSL "https://download.slicer.org/download?os=linux&stability=release&version=${{ matrix.slicer }}" |
            tar xz --strip-components=1 -C "$RUNNER_TEMP/slicer"
          python="$RUNNER_TEMP/slicer/bin/PythonSlicer"
          "$python" -m pip install torch --index-url https://download.pytorch.org/whl/cpu
          "$python" -m pip install numba safetensors
      - name: Run the self-tests in it
        run: SLICER_EXECUTABLE="$RUNNER_TEMP/slicer/Slicer" xvfb-run -a make test ONLY=real_application
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
