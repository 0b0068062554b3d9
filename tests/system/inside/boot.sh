#!/bin/sh
# The guest's first process. It sets the machine up on the first boot, and then becomes systemd.
export PATH=/usr/sbin:/usr/bin
if [ ! -e /etc/systemd/system/agent.service ]; then
    echo guest > /etc/hostname
    echo '127.0.0.1 localhost guest' > /etc/hosts
    : > /etc/resolv.conf
    cd /etc/systemd/system
    cp /opt/harness/agent.service .
    ln -s ../agent.service multi-user.target.wants/
    rm -f ./*.wants/nfs-* ./*.wants/rpcbind.* ./*.wants/podman* ./*.wants/*.timer ./*.wants/e2scrub*
    for unit in getty.target serial-getty@ttyS0.service ldconfig.service systemd-journal-catalog-update.service; do
        ln -s /dev/null $unit
    done
    # udev would do this, and rootless containers need it.
    printf 'z /dev/fuse 0666\nz /dev/net/tun 0666\n' > /etc/tmpfiles.d/devices.conf
    cd /
    sync
fi
exec /sbin/init
