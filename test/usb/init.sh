#!/busybox sh
# The guest's first process. Programs, rules and drivers come from the machine's /usr, read-only.
set -e
/busybox mkdir -p /boot-tools /proc /sys /dev /run /tmp /usr /etc
/busybox --install -s /boot-tools
export PATH=/usr/sbin:/usr/bin:/boot-tools
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs -o mode=755 tmpfs /run
for module in /modules/*; do insmod "$module"; done
for directory in bin sbin lib lib64; do ln -s "usr/$directory" "/$directory"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=262144 usr /usr
echo 'root:x:0:0::/:/bin/sh' >/etc/passwd
printf '%s\n' root:x:0: tty:x:5: disk:x:6: dialout:x:20: audio:x:29: >/etc/group

SYSTEMD_LOG_LEVEL=crit /lib/systemd/systemd-udevd --daemon
udevadm trigger --action=add
udevadm settle

code=0
E2E_USB=guest /test -test.v -test.timeout 12m -test.run "$(cat /pattern)" || code=$?
echo "guest exit code: $code"
/busybox reboot -f
