package dirlock

import (
	"encoding/json"
	"io"

	"golang.org/x/sys/unix"
)

// request asks the keeper to lock the directory at Path within the mount at Top. With
// no Top it is to keep the descriptor that comes along, or with none to give the lock
// up. Paths need not be UTF-8.
type request struct {
	Device, Inode uint64
	Top, Path     []byte
}

// reply comes with a copy of the descriptor, if there is a lock.
type reply struct{ Failure string }

// link is one end of the socket between the daemon and the keeper.
type link int

func send[M request | reply](l link, message M, fds ...int) error {
	packet, _ := json.Marshal(message) // every field can be
	return unix.Sendmsg(int(l), packet, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}

func receive[M request | reply](l link) (message M, fds []int, err error) {
	size, _, err := unix.Recvfrom(int(l), nil, unix.MSG_PEEK|unix.MSG_TRUNC)
	if err != nil {
		return message, nil, err
	} else if size == 0 {
		return message, nil, io.EOF
	}
	packet, rights := make([]byte, size), make([]byte, unix.CmsgSpace(4))
	_, used, _, _, err := unix.Recvmsg(int(l), packet, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return message, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:used]); len(controls) > 0 {
		fds, _ = unix.ParseUnixRights(&controls[0])
	}
	return message, fds, json.Unmarshal(packet, &message)
}
