#!/bin/bash
# Runs the host's command in the guest, and reports its status.
export SYSTEMD_PAGER='' SYSTEMD_COLORS=0 LBT_DISPOSABLE_KERNEL=1

share() {
    mkdir -p "$2" && mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose "$1" "$2"
}
export -f share

echo "Linux $(uname -rv)" | tee /job/kernel
bash -e /job/command
echo $? >/job/status
