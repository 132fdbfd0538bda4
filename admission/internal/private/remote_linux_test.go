package private

import "testing"

func TestNetworkFileSystems(t *testing.T) {
	const nfs, cifs, ext4, overlay, fuse = 0x6969, 0xff534d42, 0xef53, 0x794c7630, 0x65735546
	for magic, want := range map[uint32]string{nfs: "NFS", cifs: "SMB", ext4: "", overlay: "", fuse: ""} {
		if got := networkKind(magic); got != want {
			t.Errorf("%#x is %q, want %q", magic, got, want)
		}
	}
}
