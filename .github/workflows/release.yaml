# Pushing a tag such as v1.2.0 tests it, and drafts a release with its archives and wheels.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # GoReleaser lists the commits since the last tag
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          check-latest: true
          cache: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make vulncheck
      - name: Build the wheels
        run: |
          pip install hatchling==1.27.0
          make wheel DIST=bin/release
      - uses: goreleaser/goreleaser-action@v6
        with:
          version: "~> v2"
          args: release --clean --draft
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - name: Add the wheels to the draft
        run: gh release upload "$GITHUB_REF_NAME" bin/release/*.whl
        env:
          GH_TOKEN: ${{ github.token }}
