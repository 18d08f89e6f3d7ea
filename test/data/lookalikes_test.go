package data_test

import (
	"os"
	"time"
)

func lookalikesAreCopied(u tenant) {
	const task = `
file_mounts:
  ~/data: {name: lookalikes, source: data, store: s3, mode: COPY}
run: cd ~/data; echo reads $(cat conf); cp -p conf ../old; echo n >conf; touch -r ../old conf`
	// The second launch must upload the file again, and the third must download it again.
	for _, text := range []string{"a", "b", "b"} {
		if err := os.Chtimes(u.Write("data/conf", text+"\n"), time.Time{}, time.Unix(1e9, 0)); err != nil {
			u.t.Fatal(err)
		}
		u.has(u.Must(u.launch("c", task, "--infra", "local")...), `\) reads `+text)
	}
}
