package simulation_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// edit replaces the one place in a file that has some text.
type edit struct{ path, from, to string }

// overlay has the text that the compiler is to see in place of some files. The files themselves are never changed.
type overlay map[string]string

func (o overlay) apply(root string, edits ...edit) error {
	for _, e := range edits {
		path := filepath.Join(root, e.path)
		if _, isRead := o[path]; !isRead {
			text, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			o[path] = string(text)
		}
		if count := strings.Count(o[path], e.from); count != 1 {
			return fmt.Errorf("%s has %q %d times, and not once; bring the edit in test/simulation up to date", path, e.from, count)
		}
		o[path] = strings.Replace(o[path], e.from, e.to, 1)
	}
	return nil
}
