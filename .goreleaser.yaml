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
    # Otherwise unpacking it would replace a README.md or a docs of the user's own.
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - SECURITY.md
      - docs
      - examples
      - {src: bin/completions/*, dst: completions}

checksum:
  name_template: checksums.txt

changelog:
  use: git
