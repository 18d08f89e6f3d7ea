version: 2
project_name: aloft

before:
  hooks:
    - make agents completions

builds:
  - main: ./cmd/aloft
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    tags: [embedagents]
    # The Go tool stamps the version and the commit.
    ldflags: [-s -w]
    flags: [-trimpath, -buildvcs=true]

archives:
  - name_template: "aloft_{{ .Os }}_{{ .Arch }}"
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs
      - examples
      - {src: bin/completions/*, dst: completions}

checksum:
  name_template: checksums.txt

changelog:
  use: git
