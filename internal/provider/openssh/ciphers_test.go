package openssh

import "testing"

func TestFastestFirst(t *testing.T) {
	for allowed, want := range map[string]string{
		"":           "",
		"aes256-ctr": "aes256-ctr",
		"chacha20-poly1305@openssh.com,aes256-gcm@openssh.com": "aes256-gcm@openssh.com,chacha20-poly1305@openssh.com",
	} {
		if got := fastestFirst(allowed); got != want {
			t.Errorf("fastestFirst(%q) = %q, want %q", allowed, got, want)
		}
	}
}
