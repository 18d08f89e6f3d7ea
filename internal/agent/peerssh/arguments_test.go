package peerssh

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]call{
		"-x 10.0.0.2 orted -mca x":                {host: "10.0.0.2", port: "22", command: []string{"orted", "-mca", "x"}},
		"-nTo Port=2222 root@h -- -weird":         {host: "h", port: "2222", command: []string{"-weird"}, noInput: true, terminals: -1},
		"-l me h -tt -p22 top":                    {host: "h", port: "22", command: []string{"top"}, terminals: 2},
		"-oForwardAgent=no -s -- h sftp":          {host: "h", port: "22", command: []string{"sftp"}, subsystem: true},
		"-L 80:localhost:80 h":                    {host: "h", port: "22", refused: "L"},
		"-i key git@example.invalid git-upload-p": {host: "example.invalid", port: "22", command: []string{"git-upload-p"}},
	} {
		if got := parse(strings.Fields(line)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}
