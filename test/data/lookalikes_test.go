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

func objectsWithoutChecksumsAreCopied(u tenant) {
	u.rclone("mkdir", "store:parts")
	for _, name := range []string{"a", "b"} {
		u.rclone("copyto", "--s3-upload-cutoff=0", "--s3-disable-checksum", u.Write(name, name+"\n"), "store:parts/"+name+"/conf")
	}
	// Each job leaves a file with the size and time of b's object, and other contents.
	for _, name := range []string{"a", "b", "b"} {
		u.has(u.Must(u.launch("c", `
file_mounts: {~/data: s3://parts/`+name+`, ~/b: s3://parts/b}
run: cd ~/data; echo reads $(cat conf output);
  echo n >conf; touch -r ../b/conf conf; echo kept >output`, "--infra", "local")...), `\) reads `+name)
	}
	u.has(u.Must("logs", "c"), "reads b kept")
}
