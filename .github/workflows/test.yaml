name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: 17 3 * * *
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run needs root on Debian 12. The lab makes namespaces, mounts and containers, and those cannot be on an overlay.
    container:
      image: golang:1.26-bookworm
      options: --privileged --cgroupns=host --init
      volumes: [/var/lib/kubelab, /tmp]
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # test/upgrade builds the first release
          persist-credentials: false
      - name: Trust the checkout, which another user owns
        run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install micromamba
        run: |
          curl -fsSL https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64 -o /usr/local/bin/micromamba
          echo '366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3  /usr/local/bin/micromamba' | sha256sum --check
          chmod +x /usr/local/bin/micromamba
      - uses: actions/cache@v4
        with:
          path: |
            /go/pkg/mod
            ~/.cache/go-build
          key: go-${{ hashFiles('go.sum') }}-${{ github.sha }}
          restore-keys: go-${{ hashFiles('go.sum') }}-
      - run: .ci/run
        env:
          EXHAUSTIVE: ${{ github.event_name == 'schedule' && '1' || '' }}
