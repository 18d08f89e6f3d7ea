package sshd

import (
	"encoding/binary"
	"os"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// applyModes gives a terminal those of the client's modes (RFC 4254, section 8)
// that differ between people's terminals. The rest keep the kernel's defaults.
func applyModes(tty *os.File, encoded string) {
	settings, err := unix.IoctlGetTermios(int(tty.Fd()), getTermios)
	if err != nil {
		return
	}
	characters := map[byte]int{
		ssh.VINTR: unix.VINTR, ssh.VERASE: unix.VERASE, ssh.VKILL: unix.VKILL, ssh.VEOF: unix.VEOF, ssh.VSUSP: unix.VSUSP,
	}
	for modes := []byte(encoded); len(modes) >= 5 && modes[0] != 0; modes = modes[5:] {
		mode, value := modes[0], binary.BigEndian.Uint32(modes[1:])
		if index, ok := characters[mode]; ok && value < 255 {
			settings.Cc[index] = byte(value)
		}
		switch mode {
		case ssh.ECHO:
			setFlag(&settings.Lflag, unix.ECHO, value)
		case ssh.IXON:
			setFlag(&settings.Iflag, unix.IXON, value)
		case ssh.IUTF8:
			setFlag(&settings.Iflag, unix.IUTF8, value)
		}
	}
	_ = unix.IoctlSetTermios(int(tty.Fd()), setTermios, settings)
}

func setFlag[Flags uint32 | uint64](flags *Flags, flag Flags, value uint32) {
	*flags &^= flag
	if value != 0 {
		*flags |= flag
	}
}
