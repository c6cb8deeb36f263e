#!/bin/bash
# In the guest: installs, runs, upgrades and purges the package. Saves the report on $1 frames in /job.
set -euo pipefail
trap 'echo "error: line $LINENO: $BASH_COMMAND"; journalctl -u lbt-sensor -o cat' ERR

readonly FRAMES=$1
readonly CONFIG=/etc/lbt-sensor/lbt-sensor.toml

property() {
    systemctl show --value --property "$1" lbt-sensor
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.5
    done
}

fails() {
    ! "$@"
}

has_every_frame() {
    curl -fsS -o /job/report.json http://127.0.0.1:19780/api/v1/report &&
        grep -Eq "\"frames\": ?$FRAMES\b" /job/report.json
}

has_fed_the_watchdog_since() {
    (($(property WatchdogTimestampMonotonic) > $1))
}

has_logged() {
    journalctl -u lbt-sensor -o cat | grep "$1" >/dev/null
}

# With IPv6 the kernel would send frames of its own.
sysctl -qw net.ipv6.conf.default.disable_ipv6=1
ip link add mirror up type veth peer name switch
ip link set switch up

dpkg --install /job/*.deb >/dev/null
systemd-analyze verify --man=no lbt-sensor.service
fails systemctl start lbt-sensor
eventually has_logged 'set INTERFACE in'
systemctl stop lbt-sensor
sed -i 's/^INTERFACE=/&mirror/' /etc/lbt-sensor/lbt-sensor.env
systemctl enable --now lbt-sensor
pid=$(property MainPID)
started=$(property WatchdogTimestampMonotonic)
(($(ps -o uid= "$pid") == $(id -u lbt-sensor)))
ip link show mirror | grep -w xdp

lbt-sensor doctor -i mirror --duration 8s &
tcpreplay --quiet --timer=nano --intf1=switch /job/mirror.pcap
wait $!
eventually has_every_frame

systemctl reload lbt-sensor
cp $CONFIG /tmp/good.toml
echo 'not TOML' >>$CONFIG
fails systemctl reload lbt-sensor
cp /tmp/good.toml $CONFIG
eventually has_fed_the_watchdog_since "$started"
[[ $(property MainPID) == "$pid" && $(property ActiveState) == active ]]
kept='0{16}'
if [[ $(uname -r) == 5.10.* ]]; then
    # This kernel lets only CAP_BPF use a map.
    kept='0{6}[08]0{9}'
    has_logged 'lacks XDP frags'
else
    fails has_logged 'lacks XDP frags'
fi
fails grep -Ev "\s$kept$" <(grep -E '^Cap(Prm|Eff|Amb):' "/proc/$pid"/task/*/status)

dpkg --install /job/*.deb >/dev/null
[[ $(property MainPID) != "$pid" && $(property ActiveState) == active ]]
systemctl stop lbt-sensor
[[ $(property Result) == success ]]
fails grep -w xdp <(ip link show mirror)
journalctl -u lbt-sensor -o cat

dpkg --purge lbt-sensor >/dev/null
[[ ! -e /var/lib/lbt-sensor && ! -e /etc/lbt-sensor ]]
