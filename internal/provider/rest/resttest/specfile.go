package resttest

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// specFiles is the files of one spec. Each is parsed when it is first needed, as DigitalOcean's has thousands.
type specFiles struct {
	raw    map[string][]byte
	parsed map[string]any
}

// node is a part of a spec, with the file to which its references are relative.
type node struct {
	file  string
	value any
}

func readSpecFiles(name string) (*specFiles, error) {
	files := &specFiles{raw: map[string][]byte{}, parsed: map[string]any{}}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if !strings.HasSuffix(name, ".tar.gz") {
		files.raw[path.Base(name)], err = io.ReadAll(file)
		return files, err
	}
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for archive := tar.NewReader(unpacked); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(archive, data); err != nil {
			return nil, err
		}
		files.raw[path.Clean(header.Name)] = data
	}
}

// open panics on a spec that cannot be read, which no test could go on without.
func (f *specFiles) open(name string) node {
	if _, known := f.parsed[name]; !known {
		unmarshal := yaml.Unmarshal
		if strings.HasSuffix(name, ".json") {
			unmarshal = json.Unmarshal
		}
		var value any
		if err := unmarshal(f.raw[name], &value); err != nil || value == nil {
			panic(fmt.Sprintf("the spec's file %s is missing or damaged: %v", name, err))
		}
		f.parsed[name] = value
	}
	return node{name, f.parsed[name]}
}

// at descends by keys, and follows each reference on the way. What is missing has a nil value.
func (f *specFiles) at(n node, keys ...string) node {
	if ref := Text(n.fields()["$ref"]); ref != "" {
		file, pointer, _ := strings.Cut(ref, "#")
		if file != "" {
			n.file = path.Join(path.Dir(n.file), file)
		}
		steps := strings.FieldsFunc(pointer, func(r rune) bool { return r == '/' })
		for i, step := range steps {
			steps[i] = strings.NewReplacer("~1", "/", "~0", "~").Replace(step)
		}
		n = f.at(f.open(n.file), steps...)
	}
	if len(keys) == 0 {
		return n
	}
	return f.at(node{n.file, n.fields()[keys[0]]}, keys[1:]...)
}

func (n node) fields() Fields {
	loose, isLoose := n.value.(map[any]any) // YAML has such maps where a status is not quoted
	if !isLoose {
		fields, _ := n.value.(Fields)
		return fields
	}
	fields := Fields{}
	for key, value := range loose {
		fields[fmt.Sprint(key)] = value
	}
	return fields
}

func (n node) items() (items []node) {
	list, _ := n.value.([]any)
	for _, item := range list {
		items = append(items, node{n.file, item})
	}
	return items
}

// plainKeywords mean the same in every version of OpenAPI as in JSON Schema.
var plainKeywords = strings.Fields("enum const pattern minLength maxLength minimum maximum minItems maxItems")

// schema turns a schema of any version of OpenAPI into a JSON Schema with no references. Within lists the references
// that are being expanded. A reply need not have its required fields, so that a fake can leave out what aloft never reads.
func (f *specFiles) schema(n node, isRequest bool, within []string) Fields {
	if ref := Text(n.fields()["$ref"]); ref != "" {
		if slices.Contains(within, n.file+ref) {
			return Fields{}
		}
		within = append(slices.Clip(within), n.file+ref)
	}
	n = f.at(n)
	from, to := n.fields(), Fields{}
	convert := func(value any) Fields { return f.schema(node{n.file, value}, isRequest, within) }
	for key, value := range from {
		switch {
		case key == "type" || slices.Contains(plainKeywords, key):
			to[key] = value
		case key == "required" && isRequest:
			if names, isList := value.([]any); isList { // a parameter of Swagger 2.0 has a boolean here
				to[key] = names
			}
		case key == "items" || key == "additionalProperties" && value != false:
			to[key] = convert(value)
		case key == "properties":
			properties := Fields{}
			for name, property := range (node{value: value}).fields() {
				properties[name] = convert(property)
			}
			to[key] = properties
		case key == "allOf" || key == "anyOf" || key == "oneOf":
			var branches []any
			for _, branch := range (node{value: value}).items() {
				branches = append(branches, convert(branch.value))
			}
			to[strings.Replace(key, "one", "any", 1)] = branches // vendors' alternatives overlap
		}
	}
	if from["nullable"] == true || from["x-nullable"] == true {
		return Fields{"anyOf": []any{Fields{"type": "null"}, to}}
	}
	return to
}

// unknownFields lists the fields of a value that none of its schemas names. Specs seldom forbid
// those, but a vendor ignores them in a request and never sends them in a reply.
func unknownFields(value any, schemas []Fields, at string) (unknown []string) {
	for i := 0; i < len(schemas); i++ {
		for _, branch := range append(node{value: schemas[i]["allOf"]}.items(), node{value: schemas[i]["anyOf"]}.items()...) {
			schemas = append(schemas, branch.fields())
		}
	}
	below := func(keys ...string) (found []Fields) {
		for _, schema := range schemas {
			for _, key := range keys {
				schema, _ = schema[key].(Fields)
			}
			if schema != nil {
				found = append(found, schema)
			}
		}
		return found
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			unknown = append(unknown, unknownFields(item, below("items"), fmt.Sprint(at, "/", i))...)
		}
	case Fields:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			own := append(below("properties", name), below("additionalProperties")...)
			if len(own) == 0 && len(below("properties")) > 0 {
				unknown = append(unknown, at+"/"+name)
			}
			unknown = append(unknown, unknownFields(value[name], own, at+"/"+name)...)
		}
	}
	return unknown
}
