package tree

// lockBit is in the inode number of everything below .flock, which lets those who only
// have /proc tell the trees apart. It keeps the numbers within 32 bits for as long as can be.
const lockBit = 1 << 31

// Inode returns the inode number for an entry of this kind. Each serial gives another.
func (k Kind) Inode(serial uint64) uint64 {
	inode := serial/lockBit*2*lockBit + serial%lockBit
	if k.BelowLocks() {
		return inode | lockBit
	}
	return inode
}

// IsLockInode reports whether an inode is below .flock.
func IsLockInode(inode uint64) bool { return inode&lockBit != 0 }

// TwinInode turns a Resource's inode into that of its LockFile, and back.
func TwinInode(inode uint64) uint64 { return inode ^ lockBit }

// MainInode returns a Resource's inode, given that or its LockFile's.
func MainInode(inode uint64) uint64 { return inode &^ lockBit }
