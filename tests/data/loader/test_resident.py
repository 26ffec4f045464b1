import numpy as np
import pytest
from feeding import CASSAVA
from resident import TRANSFORMS, assert_device_warps_as_the_host
from workbench import oof_of, tiny_config, train_here

from foldwise.config.training import DeviceConfig
from foldwise.data.loader import resident
from foldwise.device import open_device
from foldwise.device.native import NativeDevice


@pytest.fixture(scope="module")
def device():
    return open_device(DeviceConfig(kind="cpu"))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_warp_on_the_device_equals_the_hosts(device, name):
    share_on_device = assert_device_warps_as_the_host(device, TRANSFORMS[name])
    assert (0.05 if "host" in name else 0.5) < share_on_device < 1


@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
def test_so_it_does_for_one_channel_and_a_wide_input(device, resize):
    transforms = [CASSAVA[0], "VerticalFlip", {"name": "Rotate", "args": {"fill": 90}}]
    assert assert_device_warps_as_the_host(device, transforms, channels=1, width=32, resize=resize) > 0.3


def test_a_run_learns_the_same_from_shards_that_fit_on_the_device(toy_root, tmp_path, monkeypatch):
    on_host, _ = train_here(tiny_config(toy_root, tmp_path, "name=host"))
    calls, warped = [], resident.warped
    monkeypatch.setattr(resident, "warped", lambda *given: calls.append(1) or warped(*given))
    monkeypatch.setattr(NativeDevice, "room_for_shards", lambda _: on_host.shards.nbytes)
    on_device, _ = train_here(tiny_config(toy_root, tmp_path, "loader.workers=1"))
    assert len(calls) == 6
    np.testing.assert_allclose(oof_of(on_device).values, oof_of(on_host).values, atol=0.02)
