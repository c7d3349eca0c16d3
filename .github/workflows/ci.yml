name: CI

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
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow user namespaces, which the sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test and lint, as root for the systemd and sshd tests
        run: sudo env "PATH=$PATH" .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - name: Run an agent under the real launchd
        run: |
          make run
          .venv/bin/senpid service install
          plutil -lint launchd/*.plist ~/Library/LaunchAgents/local.senpid.plist
          .venv/bin/senpid call thread/list '{}'
          .venv/bin/senpid restart --idle-timeout 1h
          .venv/bin/senpid doctor
          .venv/bin/senpid remove --purge --yes
          test ! -e ~/Library/LaunchAgents/local.senpid.plist
      - name: Test
        if: ${{ !cancelled() }}
        run: make test
