#!/usr/bin/env bash
# For the scripts that boot Debian's kernel in qemu, which source this from the top
# of the checkout. A guest is emulated in software, and its root is the tree $guest.
# boot gives it no network, the file $disk as its one disk, and $console for its output.

shopt -s inherit_errexit
dir=$(mktemp -d /var/tmp/leasefs-qemu.XXXXXX)
readonly dir guest=$dir/guest disk=$dir/disk console=$dir/console
qemu=
clean_up() {
	[[ -z $qemu ]] || kill "$qemu" 2>/dev/null || true
	rm -rf --one-file-system "$dir"
}
trap clean_up EXIT

# debian ARCH PACKAGE... prints the path of a tree in .tools/ that has the packages
# and all that they depend on. None of their scripts is run.
debian() {
	local arch=$1 cache=$PWD/.tools/guest-$1 tree packages deb
	shift
	tree=$cache/$(sha256sum <<<"$*" | cut -c-12)
	local options=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Dir::State::status=/dev/null
		-o "Dir::State::lists=$cache/lists" -o "Dir::Cache=$cache/cache" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
	if [[ ! -d $tree ]]; then
		rm -rf "$tree.new"
		mkdir -p "$cache"/{lists/partial,cache/archives/partial} "$tree.new" "$dir/debs"
		apt-get "${options[@]}" -qq update
		packages=$(apt-get "${options[@]}" -s --no-install-recommends install "$@" | awk '/^Inst / { print $2 }')
		# What a kernel depends on is only for making an initrd.
		[[ $1 != linux-image-* ]] || packages=$(grep '^linux-image-' <<<"$packages")
		(cd "$dir/debs" && xargs apt-get "${options[@]}" -qq download <<<"$packages")
		for deb in "$dir"/debs/*.deb; do
			dpkg-deb -x "$deb" "$tree.new"
			rm "$deb"
		done
		mv "$tree.new" "$tree"
	fi >&2
	echo "$tree"
}

# new_guest ARCH [MODULE...] begins $guest, with an init that goes on to /start.
new_guest() {
	local module file busybox modules=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk fuse "${@:2}")
	arch=$1
	kernel=$(debian "$arch" "linux-image-$arch")
	busybox=$(debian "$arch" busybox-static)
	mkdir -p "$guest"/{busybox,dev,proc,sys,run,mnt,modules}
	cp "$(find "$busybox" -path '*bin/busybox' -print -quit)" "$guest/busybox/"
	for module in "${modules[@]}"; do
		file=$(find "$kernel" -name "$module.ko*" -print -quit)
		[[ -z $file ]] || cp "$file" "$guest/modules/$module" # else it is built in
	done
	cat >"$guest/init" <<-EOF
		#!/busybox/busybox sh
		/busybox/busybox --install -s /busybox; export PATH=/usr/bin:/usr/sbin:/busybox
		mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev; mount -t tmpfs -o mode=755 none /run
		for module in ${modules[*]}; do [ ! -e /modules/\$module ] || insmod /modules/\$module; done
		exec /busybox/sh -e /start
	EOF
	chmod +x "$guest/init"
}

# add_packages PACKAGE... puts them in the guest, with /usr merged as in Debian.
add_packages() {
	local tree merged
	tree=$(debian "$arch" "$@")
	for merged in bin sbin lib lib64; do
		mkdir -p "$guest/usr/$merged"
		ln -sfn "usr/$merged" "$guest/$merged"
	done
	tar -C "$tree" -c . | tar -C "$guest" -x --keep-directory-symlink
}

# package_dir [DIRECTORY] prints where the packages are, and builds them if none is given.
package_dir() {
	if (($# > 1)) || [[ $# == 1 && ! -f $1/SHA256SUMS ]]; then
		echo "usage: $0 [DIRECTORY], where scripts/package has filled DIRECTORY" >&2
		exit 64
	fi
	(($# == 1)) || scripts/package "$dir/packages" >/dev/null
	echo "${1:-$dir/packages}"
}

# add_modules MODULE... lets the guest's modprobe load them, and what they depend on.
add_modules() {
	local modules release module
	modules=$(find "$kernel" -path '*/lib/modules/*' -prune -print)
	release=${modules##*/}
	[[ -s $modules/modules.dep ]] || busybox depmod -b "${modules%/lib/modules/*}" "$release"
	mkdir -p "$guest/lib/modules/$release"
	for module; do
		grep -E "^[^:]*/${module//[-_]/[-_]}\.ko[^:]*:" "$modules/modules.dep" ||
			grep -qE "/${module//[-_]/[-_]}\.ko" "$modules/modules.builtin"
	done | tr -s ': ' '\n' | sort -u | (cd "$modules" && xargs cp --parents -t "$guest/lib/modules/$release" modules.builtin)
	busybox depmod -b "$guest" "$release"
}

# pack_guest makes the initrd, and sets $emulator to a command that boots it, given -append.
pack_guest() {
	local root=$PWD/.tools/root
	if [[ $arch == amd64 ]]; then
		PATH=$(scripts/tools qemu-system-x86)
		emulator=(qemu-system-x86_64 -L "$root/usr/share/qemu" -L "$root/usr/share/seabios") serial=ttyS0
	else
		PATH=$(scripts/tools qemu-system-arm)
		emulator=(qemu-system-aarch64 -machine virt -cpu cortex-a57) serial=ttyAMA0
	fi
	(cd "$guest" && find . | busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$dir/initrd"
	emulator=(env "QEMU_MODULE_DIR=$(find "$root/usr/lib" /usr/lib -maxdepth 2 -path '*-linux-*/qemu' -print -quit)"
		"${emulator[@]}" -accel tcg -nodefaults -display none -no-reboot
		-kernel "$(find "$kernel/boot" -name 'vmlinuz-*' -print -quit)" -initrd "$dir/initrd")
}

# boot SECONDS [QEMU OPTION...] starts the guest in the background, for at most that long.
boot() {
	pack_guest
	: >"$console"
	timeout "$1" "${emulator[@]}" -m 1024 -serial "file:$console" -append "console=$serial quiet panic=-1" \
		-drive "file=$disk,format=raw,if=virtio,cache=none" "${@:2}" &
	qemu=$!
}

running() { kill -0 "$qemu" 2>/dev/null; }

said() { grep -qF "guest: $1" "$console"; }

fail() {
	tr -d '\r' <"$console"
	echo "FAIL: $1"
	exit 1
}

# await_poweroff WORDS fails unless the guest says that, and then powers off in time.
await_poweroff() {
	local status=0
	wait "$qemu" || status=$?
	qemu=
	((status == 0)) || fail "qemu's exit status is $status"
	! grep -q 'Kernel panic' "$console" || fail "the guest's init has ended"
	said "$1" || fail "the guest never said: $1"
}
