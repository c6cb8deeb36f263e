#!/bin/bash
# Makes the guest in the folder $1: Debian 12's kernel and modules, and a systemd root as root.cpio.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
((EUID == 0)) || { echo "error: making the guest needs root" >&2; exit 2; }
cd "$1"

readonly PACKAGES=systemd,systemd-sysv,kmod,procps,passwd,iproute2,ethtool,tcpreplay,curl,tzdata,tshark,prometheus

# The kernel's package is only unpacked: installed, it would build an initrd of its own.
# shellcheck disable=SC2016
mmdebstrap --quiet --variant=essential --include="$PACKAGES" \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/bin/prometheus' \
    --customize-hook='export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
        apt-get download -qq -o APT::Sandbox::User=root \
            $(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: //p")' \
    bookworm root
dpkg-deb --extract linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* vmlinuz
version=$(ls kernel/lib/modules)
depmod --basedir kernel "$version"

# The modules for 9p. With them, the guest mounts all other modules from the host.
mkdir root/early
modprobe --dirname kernel --set-version "$version" --show-depends --all virtio_pci 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        cp "$module" root/early/
        echo "/early/${module##*/}" >>root/early/order
    done

cp "$scripts/init.sh" root/init
cp "$scripts/job.sh" root/
cp "$scripts/job.service" root/etc/systemd/system/
echo '127.0.0.1 localhost' >root/etc/hosts

rm -rf root/usr/share/{doc,man,info}/* root/etc/{hostname,resolv.conf}
(cd root && find . | cpio --quiet --create --format=newc) >root.cpio
rm -rf root linux-image-*.deb
