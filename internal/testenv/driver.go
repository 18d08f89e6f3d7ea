package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft-run/aloft/internal/base/shellquote"
)

// WriteDriver puts a stand-in for NVIDIA's driver in a folder: bin/nvidia-smi, which lists the products, and an empty lib64/libcuda.so.1.
// The script lab/nvidia-smi says how a test changes its readings.
func WriteDriver(t testing.TB, folder string, products ...string) {
	t.Helper()
	script, err := os.ReadFile(filepath.Join(Root(), "lab", "nvidia-smi"))
	if err != nil {
		t.Error(err)
	}
	smi := fmt.Sprintf("#!/bin/sh\nproducts=%s\n%s", shellquote.Word(strings.Join(products, "\n")), script)
	for name, text := range map[string]string{"bin/nvidia-smi": smi, "lib64/libcuda.so.1": ""} {
		path := filepath.Join(folder, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
			t.Error(err)
		}
	}
}
