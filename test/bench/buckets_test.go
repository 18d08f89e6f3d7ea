//go:build bench

package bench_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft-run/aloft/internal/testenv"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

// TestBucketCopy times a whole launch on a cluster that is up against rclone alone.
func TestBucketCopy(t *testing.T) {
	minio, user := stores.MinIO(t, "127.0.0.1"), testenv.NewUser(t)
	minio.Admit(user)
	user.Must("launch", "-y", "-c", "c", "--infra", "local")

	for _, set := range []struct {
		bucket, what string
		count, size  int64
	}{{"large", "COPY of 1 GB", 1, 1 << 30}, {"small", "COPY of 10,000 objects of 4 KB", 10_000, 4 << 10}} {
		source, plain := t.TempDir(), filepath.Join(t.TempDir(), "copy")
		for i := range set.count {
			writeRandom(t, filepath.Join(source, fmt.Sprint(i%100), fmt.Sprint(i)), set.size)
		}
		succeed(t, minio.Command("copy", "--transfers=16", source, "store:"+set.bucket))
		task := user.Write("task.yaml", "file_mounts: {~/copy: 's3://"+set.bucket+"'}")
		compare(t, set.what, 3, 1.25,
			contender{
				run:   func(int) { succeed(t, minio.Command("copy", "store:"+set.bucket, plain)) },
				after: func(int) { _ = os.RemoveAll(plain) },
			},
			contender{
				run:   func(int) { user.Must("launch", "-y", "-c", "c", task) },
				after: func(int) { user.Must("ssh", "c", "diff -r ~/copy "+source+" && rm -r ~/copy") },
			})
	}
}

func writeRandom(t *testing.T, path string, size int64) {
	_ = os.MkdirAll(filepath.Dir(path), 0o700)
	file, err := os.Create(path)
	if err == nil {
		defer file.Close()
		_, err = io.CopyN(file, rand.Reader, size)
	}
	if err != nil {
		t.Fatal(err)
	}
}
