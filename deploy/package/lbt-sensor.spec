# `cargo xtask package` defines the lbt_ macros, and puts the files in lbt_tree.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: lbt-sensor
Version: %{lbt_version}
Release: 1
Summary: %{lbt_summary}
License: (MIT OR Apache-2.0) AND LGPL-2.1-or-later
AutoReqProv: no
Requires: tzdata, util-linux
Requires(pre): shadow-utils
Recommends: ca-certificates, ethtool

%description
%(tail -n +2 "%{lbt_description}")

%install
cp -a "%{lbt_tree}/." "%{buildroot}"

%pre
getent passwd lbt-sensor >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/lbt-sensor --no-create-home \
        --shell /sbin/nologin lbt-sensor

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi
if [ "$1" -eq 1 ]; then
    echo "Set INTERFACE in /etc/lbt-sensor/lbt-sensor.env, then: systemctl enable --now lbt-sensor"
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now lbt-sensor.service || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart lbt-sensor.service 2>/dev/null || :
fi

%files
%defattr(-, root, root, -)
%dir /etc/lbt-sensor
%config(noreplace) /etc/lbt-sensor/*
/usr/bin/lbt-sensor
/usr/lib/systemd/system/lbt-sensor.service
/usr/share/lbt-sensor
/usr/share/bash-completion/completions/lbt-sensor
/usr/share/fish/vendor_completions.d/lbt-sensor.fish
/usr/share/zsh/site-functions/_lbt-sensor
%doc /usr/share/doc/lbt-sensor
%doc /usr/share/man/man1/lbt-sensor.1.gz
