package aws_test

import (
	"net/http/httputil"
	"net/url"
	"os"
	"testing"

	"github.com/aloft-run/aloft/internal/provider/vm/vmtest"
	"github.com/aloft-run/aloft/internal/testenv/stores"
)

func trialWithABucket(t *testing.T, s vmtest.Subject, w *vmtest.World, p *proxy) {
	minio, endpoint := stores.MinIO(t, "127.0.0.1"), w.User.Vars["AWS_ENDPOINT_URL"]
	minio.Admit(w.User)
	target, _ := url.Parse(minio.URL)
	w.User.Vars["AWS_ENDPOINT_URL"], w.User.Vars["AWS_ENDPOINT_URL_S3"] = endpoint, w.Serve(httputil.NewSingleHostReverseProxy(target))
	rclone, err := os.ReadFile(stores.Rclone(t))
	if err != nil {
		t.Fatal(err)
	}
	w.Equip(vmtest.Kit{Programs: map[string]string{"rclone": string(rclone)}})

	s.CheckTrial(t, w, p, nil, "open port", "bucket")
	if left, err := minio.Command("lsf", "store:").Output(); err != nil || len(left) > 0 {
		t.Errorf("the store has %q: %v", left, err)
	}
}
