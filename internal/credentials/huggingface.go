package credentials

import (
	"cmp"
	"path/filepath"
)

// HuggingFaceToken is the token in HF_TOKEN, or else the one that `hf auth login` has saved, or "".
func (s Sources) HuggingFaceToken() string {
	home := s.path("HF_HOME", filepath.Join(s.path("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
	return cmp.Or(s.Get("HF_TOKEN"), s.Read(s.path("HF_TOKEN_PATH", filepath.Join(home, "token"))))
}
