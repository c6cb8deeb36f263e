#!/bin/bash
# Makes the guest in the folder $1: a systemd root as root.cpio, and the kernels of Debian 12 and 11.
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

# Linux 5.10 has no XDP frags, and no atomic exchange in BPF.
mmdebstrap --quiet --variant=extract --include=linux-image-amd64 bullseye old
mv old/boot/vmlinuz-* vmlinuz-old
mv old/lib/modules/* kernel/lib/modules/

# The modules for 9p. With them, the guest mounts all other modules from the host.
for modules in kernel/lib/modules/*; do
    version=${modules##*/}
    depmod --basedir kernel "$version"
    mkdir -p "root/early/$version"
    modprobe --dirname kernel --set-version "$version" --show-depends --all virtio_pci 9pnet_virtio 9p |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "root/early/$version/"
            echo "/early/$version/${module##*/}" >>"root/early/$version/order"
        done
done

cp "$scripts/init.sh" root/init
cp "$scripts/job.sh" root/
cp "$scripts/job.service" root/etc/systemd/system/
echo '127.0.0.1 localhost' >root/etc/hosts

rm -rf root/usr/share/{doc,man,info}/* root/etc/{hostname,resolv.conf}
(cd root && find . | cpio --quiet --create --format=newc) >root.cpio
rm -rf root old linux-image-*.deb
