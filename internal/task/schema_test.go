package task

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv/standin"
)

// schema is the part of JSON Schema that says which keys may stand where.
type schema struct {
	Ref         string             `json:"$ref"`
	Definitions map[string]*schema `json:"definitions"`
	Properties  map[string]*schema `json:"properties"`
	Others      json.RawMessage    `json:"additionalProperties"`
	Items       *schema            `json:"items"`
}

// TestTheSchemaHasTheParsersKeys offers each closed map of the schema every word in this package's source.
// The parser must call unknown exactly those that the schema lacks.
func TestTheSchemaHasTheParsersKeys(t *testing.T) {
	text, err := os.ReadFile("../../docs/task.schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var root schema
	if err := json.Unmarshal(text, &root); err != nil {
		t.Fatal(err)
	}
	words, checked := wordsInSource(t), map[*schema]bool{}
	// place is a task file with %s where the map stands.
	var walk func(s *schema, place string)
	walk = func(s *schema, place string) {
		if s.Ref != "" {
			s = root.Definitions[filepath.Base(s.Ref)]
		}
		if checked[s] {
			return
		}
		checked[s] = true
		var other schema
		if string(s.Others) == "false" {
			for _, key := range slices.Concat(words, slices.Collect(maps.Keys(s.Properties))) {
				file := fmt.Sprintf(place, "{"+key+": x}")
				if _, listed := s.Properties[key]; listed != parserKnows(file, key) && !keptFromEditors(key) {
					t.Errorf("%s: the schema takes it: %t; the parser: %t", file, listed, !listed)
				}
			}
		} else if json.Unmarshal(s.Others, &other) == nil {
			walk(&other, fmt.Sprintf(place, "{/path: %s}"))
		}
		if s.Items != nil {
			walk(s.Items, fmt.Sprintf(place, "[%s]"))
		}
		for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
			walk(s.Properties[key], fmt.Sprintf(place, "{"+key+": %s}"))
		}
	}
	walk(&root, "%s")
}

func parserKnows(file, key string) bool {
	_, err := Parse("t.yaml", []byte(file), Options{Providers: standin.Providers()})
	return err == nil || !regexp.MustCompile(`unknown key "`+key+`"|\b`+key+` (belongs? |is now called)`).MatchString(err.Error())
}

// keptFromEditors is true of SkyPilot's notes to itself, and of the keys of a job group's header, which is no task.
func keptFromEditors(key string) bool {
	return slices.Contains([]string{"file_mounts_mapping", "volume_mounts", "execution", "primary_tasks", "termination_delay"}, key)
}

func wordsInSource(t *testing.T) []string {
	files, _ := filepath.Glob("*.go")
	words := slices.Concat(topLevelKeys(), resourceKeys())
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`"([a-z][a-z_]+)"`).FindAllSubmatch(text, -1) {
			words = append(words, string(match[1]))
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}
