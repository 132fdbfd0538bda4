package private

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// trustVariable names a folder whose writers are all trusted, such as a container's
// volume, which belongs to root and so cannot be given a safer mode.
const trustVariable = "DEADBOLT_TRUST_FOLDER"

// othersCanWrite reports whether anyone but its owner, this user and root can write to a folder.
func othersCanWrite(folder string, st *unix.Stat_t) bool {
	return st.Mode&0o002 != 0 || st.Mode&0o020 != 0 && (!isOwnGroup(st.Gid) || listsOtherWriters(folder))
}

// isOwnGroup reports whether a group is this user's alone, as many systems make one for each.
func isOwnGroup(gid uint32) bool {
	users, _ := os.ReadFile("/etc/passwd") // a container may have neither
	groups, _ := os.ReadFile("/etc/group")
	return int(gid) == os.Getegid() && isGroupOfOne(strconv.Itoa(int(gid)), strconv.Itoa(os.Geteuid()), string(users), string(groups))
}

// isGroupOfOne demands the user's number or name too, as the files do not list a directory service's members.
func isGroupOfOne(gid, uid, users, groups string) bool {
	var name string
	for line := range strings.Lines(users) {
		switch user := strings.Split(line, ":"); {
		case len(user) < 4:
		case user[2] == uid:
			name = user[0]
		case user[3] == gid:
			return false
		}
	}
	alike := gid == uid
	for line := range strings.Lines(groups) {
		group := strings.Split(strings.TrimSpace(line), ":")
		if len(group) < 4 || group[2] != gid {
			continue
		}
		if group[3] != "" && group[3] != name {
			return false
		}
		alike = alike || group[0] == name
	}
	return alike
}
