package environ

import (
	"maps"
	"testing"
)

func TestWithAbsolutePathsChangesOnlyRelativePaths(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	got := Vars{"KUBECONFIG": "a:/b::c", "AWS_CONFIG_FILE": "x:y", "ALOFT_HOME": "~/state", "AWS_PROFILE": "dev", "BOTO_CONFIG": ""}
	want := got.With(Vars{"KUBECONFIG": dir + "/a:/b::" + dir + "/c", "AWS_CONFIG_FILE": dir + "/x:y"})
	if got = got.WithAbsolutePaths(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
