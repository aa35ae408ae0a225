#!/bin/busybox sh
# The guest's first process. It makes the host's files the guest's root, with every write kept in memory.
set -e
/bin/busybox --install -s /bin
. /settings

modprobe -a $BOOT_MODULES
mkdir /host /written /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /written
mkdir /written/files /written/work
mount -t overlay -o lowerdir=/host,upperdir=/written/files,workdir=/written/work overlay /guest
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs devtmpfs /guest/dev
mount -t tmpfs tmpfs /guest/run
ip link set lo up

# Every other module loads when something first needs it, as on a user's machine.
chroot /guest /bin/sh -c 'mkdir -p /lib/modules && rm -rf "/lib/modules/$1" && ln -s "$0" /lib/modules/' \
  "$MODULES" "$(uname -r)"

exec switch_root /guest /usr/bin/env -i -C "$CHECKOUT" PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/run LANG=C.UTF-8 \
  "$PYTHON" -m tests.rigs.qemu_errands
