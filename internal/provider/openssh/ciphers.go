package openssh

import "strings"

// fastestFirst reorders the ciphers that the user allows, and adds none. OpenSSH
// prefers ChaCha20, which costs several times what AES-GCM does on today's processors.
func fastestFirst(ciphers string) string {
	var fast, others []string
	for cipher := range strings.SplitSeq(ciphers, ",") {
		if strings.HasSuffix(cipher, "-gcm@openssh.com") {
			fast = append(fast, cipher)
		} else {
			others = append(others, cipher)
		}
	}
	return strings.Join(append(fast, others...), ",")
}
