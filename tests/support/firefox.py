"""Firefox, driven through Mozilla's Marionette client, and unable to reach anything but 127.0.0.1."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.workspace import PATIENCE, needs_program, until

PREFERENCES = {
    "marionette.port": 0,  # any free one, which it writes into the profile
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.update.enabled": False,
    "browser.startup.page": 0,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.getAddons.cache.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


@contextmanager
def firefox(profile):
    needs_program("firefox-esr")
    if sys.version_info >= (3, 13):
        pytest.skip("marionette-driver imports telnetlib, which Python 3.13 has dropped")
    from marionette_driver.marionette import Marionette

    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        port_file = profile / "MarionetteActivePort"
        port = until(lambda: port_file.exists() and port_file.read_text().strip(), "Firefox")
        browser = Marionette("127.0.0.1", int(port))
        browser.start_session()
        browser.timeout.implicit = PATIENCE
        yield browser
        browser.delete_session()
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
