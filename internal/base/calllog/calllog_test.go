package calllog

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func TestCallsAreLoggedWithoutTheirSecrets(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "hunter-reply", http.StatusForbidden)
	}))
	defer server.Close()
	var lines []string
	log := New(func(line string) { lines = append(lines, line) })
	log.Hide("hunter")
	log.Hide("hunter-two")
	ctx := With(t.Context(), log)

	address := strings.Replace(server.URL, "//", "//me:swordfish@", 1) + "/v1/hunter-two?sig=swordfish&labelSelector=a%3Db"
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader("swordfish"))
	req.Header.Set("Authorization", "swordfish")
	res, err := (&http.Client{Transport: Transport(server.Client().Transport)}).Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	Begin(ctx, "ssh %s", "host")(errors.New("bad key\nhunter"))
	Begin(t.Context(), "a call whose context has no log")(nil)

	want := `^debug \S+ #1 > POST ` + server.URL + `/v1/<redacted>\?labelSelector=a=b&sig=<redacted>
debug \S+ #1 < 403 Forbidden \(\S+\)
debug \S+ #2 > ssh host
debug \S+ #2 < failed: bad key <redacted> \(\S+\)$`
	if got := strings.Join(lines, "\n"); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("the log is:\n%s", got)
	}
}
