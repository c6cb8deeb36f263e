#!/bin/bash
# The guest's first process.
set -e
export PATH=/usr/sbin:/usr/bin
while read -r module; do insmod "$module"; done <"/early/$(uname -r)/order"
mkdir -p /job /lib/modules
mount -t 9p -o trans=virtio,msize=512000 job /job
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose modules /lib/modules
exec /lib/systemd/systemd
