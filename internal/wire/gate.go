package wire

import "crypto/ed25519"

// A gate is the agent on a login host, serving one client over its standard streams. It runs scripts as SSH sessions,
// forwards TCP, and reads folders. So one session of sshd, which allows ten to a connection, carries any number of streams.

// ReadFolder has a gate return the files of a folder by name, or nil if there is no such folder.
// Of a file that is longer than MaxFolderFile, it returns the end.
const ReadFolder Method[string, map[string][]byte] = "folder.read"

// MaxFolderFile has room for an Ending.
const MaxFolderFile = 4 << 20

// GateKey is the key of both ends. It is no secret, as the streams are private and the login has been authenticated.
func GateKey() PrivateKey { return make(PrivateKey, ed25519.SeedSize) }
